"""Networks on torch, on the CPU or a GPU. This is the reference that the kernels are held to."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop

from pgengine.errors import InvalidInput
from pgengine.kernels.compile import Matrix, Vector, View
from pgengine.networks.architecture import Architecture
from pgengine.networks.interface import BackendName
from pgengine.networks.torch_layers import convolve, linear, recur, step


class _Pass(NamedTuple):
    outputs: Tensor
    memory: Tensor
    layers: list[tuple[Tensor, Tensor]]
    extracted: Tensor


class TorchNetwork:
    def __init__(self, architecture: Architecture, parameters: Tensor, gradient: Tensor) -> None:
        self._architecture, self._device = architecture, parameters.device
        # `.data` gives each weight its own version count, so that updating one network leaves another's graph valid.
        self._weights = {name: view.data.requires_grad_() for name, view in architecture.views(parameters).items()}
        self._gradients = list(architecture.views(gradient).values())

    def predict(self, inputs: View) -> Matrix:
        with torch.no_grad():
            return _array(self._run(self._tensor(inputs)).outputs)

    def step(self, inputs: View) -> tuple[Matrix, Matrix]:
        """A recurrent network's outputs, and its memory after them."""
        with torch.no_grad():
            outputs, memory, *_ = self._run(self._tensor(inputs), step)
        return _array(outputs), _array(memory)

    def forward(self, inputs: View) -> Matrix:
        self._inputs = self._tensor(inputs).requires_grad_()
        self._outputs, _, self._layers, self._extracted = self._run(self._inputs)
        self._given, self._owed = inputs, list[Tensor]()
        return _array(self._outputs)

    def layer_signals(self, d_outputs: Matrix) -> list[tuple[Matrix, Matrix]]:
        """For each dense layer, row by row: its inputs, and the gradient of Σ d_outputs·outputs at its outputs."""
        inputs, outputs = zip(*self._layers, strict=True)
        found = torch.autograd.grad(self._outputs, outputs, self._tensor(d_outputs), retain_graph=True)
        return [(_array(a), _array(g)) for a, g in zip(inputs, found, strict=True)]

    def backward(self, d_outputs: Matrix) -> None:
        ends, d_ends = [self._outputs] + [self._extracted] * len(self._owed), [self._tensor(d_outputs), *self._owed]
        found = torch.autograd.grad(ends, list(self._weights.values()), d_ends, retain_graph=True)
        self._keep(found)

    def regress(self, inputs: View, targets: Vector, coefficient: float) -> Vector:
        errors = targets - self.forward(inputs).reshape(targets.shape)
        self.backward(errors[:, None] * np.float32(2 * coefficient / len(errors)))
        return errors

    def input_gradient(self, d_outputs: Matrix, columns: int) -> Matrix:
        (found,) = torch.autograd.grad(self._outputs, self._inputs, self._tensor(d_outputs), retain_graph=True)
        return _array(found[:, -columns:])

    def jvp(self, direction: Vector) -> Matrix:
        # Jᵀu is linear in u, so its derivative in u along v is Jv; this reuses the forward pass.
        u = torch.zeros_like(self._outputs, requires_grad=True)
        transposed = torch.autograd.grad(self._outputs, list(self._weights.values()), u, create_graph=True)
        (found,) = torch.autograd.grad(
            transposed, u, list(self._architecture.views(self._tensor(direction)).values()), retain_graph=True
        )
        return _array(found)

    def lend(self, architecture: Architecture, parameters: Tensor, gradient: Tensor) -> "TorchNetwork":
        return _Borrower(architecture, parameters, gradient, self)

    def _keep(self, found: Sequence[Tensor]) -> None:
        for gradient, value in zip(self._gradients, found, strict=True):
            gradient.copy_(value)

    def _run(self, rows: Tensor, cell: Callable[..., tuple[Tensor, Tensor]] = recur) -> _Pass:
        shape, weights, layers = self._architecture, self._weights, []
        x, memory = rows[:, : shape.inputs], rows[:, :0]
        if shape.images:
            x = convolve(shape, weights, x)
        extracted = x
        if shape.recurrence:
            x, memory = cell(shape.recurrence, weights, x, rows[:, shape.inputs :].detach())
        for layer in range(len(shape.widths)):
            if layer:
                x = x.tanh() if shape.activation == "tanh" else x.relu()
            layers.append((x, linear(x, weights[f"{layer}.weight"], weights.get(f"{layer}.bias"))))
            x = layers[-1][1]
        outputs = torch.cat([x, weights["constants"].expand(len(x), -1)], 1) if shape.constants else x
        return _Pass(outputs, memory, layers, extracted)

    def _tensor(self, array: View) -> Tensor:
        # A fresh copy has torch's alignment, on which the last bits of its CPU products depend.
        return torch.tensor(array, device=self._device)


class _Borrower(TorchNetwork):
    """A critic on the actor's convolutions, which run once for both, forwards and backwards."""

    def __init__(self, architecture: Architecture, parameters: Tensor, gradient: Tensor, lender: TorchNetwork) -> None:
        super().__init__(architecture, parameters, gradient)
        self._lender = lender

    def predict(self, inputs: View) -> Matrix:
        lender = self._lender
        with torch.no_grad():
            seen = lender._tensor(inputs[:, : lender._architecture.inputs])
            return _array(self._run(self._after(convolve(lender._architecture, lender._weights, seen), inputs)).outputs)

    def forward(self, inputs: View) -> Matrix:
        assert inputs is self._lender._given, "the actor's forward comes first"
        self._inputs = self._lender._extracted.detach().requires_grad_()
        self._outputs = self._run(self._after(self._inputs, inputs)).outputs
        return _array(self._outputs)

    def backward(self, d_outputs: Matrix) -> None:
        owed, *found = torch.autograd.grad(
            self._outputs, [self._inputs, *self._weights.values()], self._tensor(d_outputs)
        )
        self._lender._owed = [owed]
        self._keep(found)

    def _after(self, extracted: Tensor, inputs: View) -> Tensor:
        """With any memory, which follows the frames."""
        return torch.cat([extracted, self._tensor(inputs[:, self._lender._architecture.inputs :])], dim=1)


def _array(tensor: Tensor) -> Matrix:
    return tensor.detach().cpu().numpy().copy()


class TorchBackend:
    name: BackendName = "torch"
    network = TorchNetwork

    def __init__(self, device: str) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise InvalidInput.of("hyperparameters.device", "this machine has no GPU that torch can use; use 'cpu'")
        self._device = device
        if device == "cuda":  # by default cuDNN rounds to 10 bits, and may pick an order of sums that differs each run
            torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = False, True

    def zeros(self, size: int) -> Tensor:
        return torch.zeros(size, dtype=torch.float32, device=self._device)

    def read(self, flat: Tensor) -> Vector:
        return _array(flat)

    def write(self, flat: Tensor, values: Vector) -> None:
        flat.copy_(torch.from_numpy(values))

    def norm(self, flat: Tensor) -> float:
        return float(torch.linalg.vector_norm(flat))

    def blend(self, target: Tensor, source: Tensor, tau: float) -> None:
        target.lerp_(source, tau)

    def sgd(self, parameters: Tensor, gradient: Tensor, rate: float) -> None:
        parameters.add_(gradient, alpha=rate)

    def rmsprop(
        self,
        parameters: Tensor,
        gradient: Tensor,
        square: Tensor,
        scale: float,
        rate: float,
        decay: float,
        epsilon: float,
    ) -> None:
        rmsprop(
            [parameters], [gradient * scale], [square], [], [], [torch.zeros(())], maximize=True,
            lr=rate, alpha=decay, eps=epsilon, weight_decay=0, momentum=0, centered=False, foreach=False,
        )  # fmt: skip

    def adam(
        self,
        parameters: Tensor,
        gradient: Tensor,
        mean: Tensor,
        square: Tensor,
        scale: float,
        rate: float,
        count: int,
        beta1: float,
        beta2: float,
        epsilon: float,
    ) -> None:
        # Ascent by a negative rate: `maximize` would store the mean negated, unlike the kernels.
        earlier_steps = torch.tensor(count - 1, dtype=torch.float32, device=self._device)
        adam(
            [parameters], [gradient * scale], [mean], [square], [], [earlier_steps], maximize=False,
            lr=-rate, beta1=beta1, beta2=beta2, eps=epsilon, weight_decay=0, amsgrad=False, fused=True,
        )  # fmt: skip
