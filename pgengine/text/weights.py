"""A language model's trained weights as one flat array, which the ordinary optimiser can move."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from pgengine.networks.on_torch import TorchBackend
from pgengine.state import State, Stateful
from pgengine.text.loading import saved_tensors
from pgengine.text.model import LanguageModel


class _InPlace(TorchBackend):
    """Makes no temporary arrays, each of which would be as large as the model."""

    def norm(self, flat: Tensor) -> float:
        return float(flat.dot(flat).sqrt())

    def adam(self, parameters: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, *settings: Any) -> None:
        scale, rate, count, beta1, beta2, epsilon = settings
        earlier_steps = torch.tensor(count - 1.0, device=parameters.device)
        adam(
            [parameters], [gradient.mul_(scale)], [mean], [square], [], [earlier_steps], fused=True, maximize=True,
            lr=rate, beta1=beta1, beta2=beta2, eps=epsilon, weight_decay=0, amsgrad=False,
        )  # fmt: skip


class ModelWeights(Stateful):
    def __init__(self, model: LanguageModel) -> None:
        self.backend, self._saved, self.networks = _InPlace(model.device.type), saved_tensors(model), dict[str, Any]()
        self._trained = {name: each for name, each in self._saved.items() if each.requires_grad}
        self.spans, self.size = {}, 0
        for name, each in self._trained.items():
            self.spans[name] = slice(self.size, self.size + each.numel())
            self.size += each.numel() + -each.numel() % 16  # keeps each aligned
        self.parameters, self.gradient = self.backend.zeros(self.size), self.backend.zeros(0)
        for each, view in zip(self._trained.values(), self._views(self.parameters).values(), strict=True):
            each.data = view.copy_(each.data)

    def clear_gradient(self) -> None:
        if len(self.gradient):
            self.gradient.zero_()
            return
        self.gradient = self.backend.zeros(self.size)
        for each, view in zip(self._trained.values(), self._views(self.gradient).values(), strict=True):
            each.grad = view

    def copied(self) -> State:
        """All that a policy's file holds. The copy takes the memory of the gradient, which is idle between updates."""
        self.gradient = self.backend.zeros(0)
        for each in self._trained.values():
            each.grad = None
        return {name: each.detach().to("cpu", copy=True).contiguous().numpy() for name, each in self._saved.items()}

    def named(self, flat: Tensor) -> State:
        """On the CPU these are views, not copies."""
        return {name: view.numpy() for name, view in self._views(flat.cpu()).items()}

    def assign(self, flat: Tensor, named: State) -> None:
        for name, view in self._views(flat).items():
            view.copy_(torch.from_numpy(named[name]))

    def state_dict(self) -> State:
        return self.named(self.parameters)

    def load_state_dict(self, state: State) -> None:
        self.assign(self.parameters, state)

    def _views(self, flat: Tensor) -> dict[str, Tensor]:
        return {name: flat[self.spans[name]].view(each.shape) for name, each in self._trained.items()}
