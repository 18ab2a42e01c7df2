"""Actor-critic with a Kronecker-factored trust region (Wu et al., 2017): A2C along the K-FAC natural gradient."""

import math
from typing import Literal

import numpy as np

from pgengine.algorithms.a2c import A2CHyperparameters, AdvantageActorCritic
from pgengine.algorithms.hyperparameters import Fraction, Positive, with_defaults
from pgengine.errors import Diverged
from pgengine.kernels.compile import Matrix, Matrix64
from pgengine.kernels.distributions import SAMPLE
from pgengine.kernels.experience import Batch
from pgengine.kernels.random import normals
from pgengine.state import Stateful
from pgengine.task import Task


@with_defaults(
    n_envs=16,
    n_steps=20,
    gae_lambda=0.95,
    optimizer="sgd",
    learning_rate=0.25,
    max_grad_norm=None,
    normalize_advantage=True,
)
class ACKTRHyperparameters(A2CHyperparameters):
    target_kl: Positive = 0.002
    """The bound on each network's step, in KL as K-FAC sees it. `learning_rate` is the longest step."""
    damping: Positive = 0.01
    """Added to the Fisher matrix's diagonal."""
    factor_decay: Fraction = 0.95
    """How slowly the factors' running averages change."""
    backend: Literal["auto", "torch"] = "auto"
    """K-FAC needs each layer's own inputs and gradients, which only torch gives."""

    @property
    def on_torch(self) -> bool:
        return True


class KroneckerFactors(Stateful):
    """Martens and Grosse (2015): a layer's Fisher matrix is about E[aaᵀ] ⊗ E[ggᵀ], for its inputs a (with a 1 for the
    bias) and the score g at its outputs.
    """

    saved = ("inputs", "scores")

    def __init__(self, inputs: int, outputs: int) -> None:
        self.inputs, self.scores = np.zeros((inputs, inputs)), np.zeros((outputs, outputs))

    def observe(self, a: Matrix, g: Matrix, share: float) -> None:
        for average, rows in ((self.inputs, a), (self.scores, g)):
            average += share * (rows.T @ rows / len(rows) - average)

    def solve(self, gradient: Matrix64, damping: float) -> Matrix64:
        """(F + damping·I)⁻¹ times a gradient of shape [outputs, inputs]."""
        (a_values, a_basis), (g_values, g_basis) = np.linalg.eigh(self.inputs), np.linalg.eigh(self.scores)
        scaled = g_basis.T @ gradient @ a_basis / (np.outer(g_values, a_values).clip(0) + damping)
        natural: Matrix64 = g_basis @ scaled @ a_basis.T
        return natural


class ACKTR(AdvantageActorCritic[ACKTRHyperparameters]):
    id = "acktr"
    title = "Actor-critic with a Kronecker-factored trust region"
    Hyperparameters = ACKTRHyperparameters
    supports = frozenset({"masks", "frame_stack"})
    saved = ("factors",)

    def __init__(self, hp: ACKTRHyperparameters, task: Task, seed: int) -> None:
        super().__init__(hp, task, seed)
        self.factors = {
            f"{name}.{layer}": KroneckerFactors(inputs + network.bias, outputs)
            for name, network in self.architecture(hp, task).items()
            for layer, (inputs, outputs) in enumerate(network.widths)
        }

    @classmethod
    def memory(cls, hp: ACKTRHyperparameters, task: Task) -> dict[str, int]:
        memory, layers = (
            super().memory(hp, task),
            (pair for each in cls.architecture(hp, task).values() for pair in each.widths),
        )
        return memory | {"net_arch": memory["net_arch"] + sum(40 * (a * a + g * g) for a, g in layers)}

    def step(self, batch: Batch, outputs: Matrix, rate: float) -> float:
        self._observe(batch, outputs)
        hp, gradient = self.hp, self.weights.named(self.weights.gradient)
        natural = {name: part / (2 + hp.damping) for name, part in gradient.items()}  # 2 is the Fisher of a log σ
        for layer, factors in self.factors.items():
            names = [name for name in (f"{layer}.weight", f"{layer}.bias") if name in gradient]
            block = factors.solve(np.column_stack([gradient[name] for name in names]), hp.damping)
            natural |= zip(names, (block[:, : gradient[names[0]].shape[1]], block[:, -1]), strict=False)
        for network in self.joint:
            own = [name for name in natural if name.startswith(network)]
            curvature = sum(float((natural[name] * gradient[name]).sum()) for name in own)
            length = min(rate, math.sqrt(2 * hp.target_kl / curvature)) if curvature > 0 else rate
            natural |= {name: length * natural[name] for name in own}
        self.weights.assign(self.weights.gradient, natural)
        return self.optimizer.step(1.0)

    def _observe(self, batch: Batch, outputs: Matrix) -> None:
        """The true Fisher matrix takes scores at fresh draws from the model: the policy, and a unit Gaussian on v."""
        from pgengine.networks.on_torch import TorchNetwork

        scores = self.distribution.likelihood(
            outputs, self.distribution.sample(outputs, SAMPLE, self.stream).actions
        ).scores
        noise, share = (
            np.empty((len(outputs), 1), np.float32),
            max(1 - self.hp.factor_decay, 1 / (self.optimizer.count + 1)),
        )
        normals(self.stream, 1.0, np.inf, noise)
        for name, d_outputs in (("actor", scores), ("critic", noise)):
            network = self.weights.networks[name]
            assert isinstance(network, TorchNetwork)
            for layer, (a, g) in enumerate(network.layer_signals(d_outputs)):
                factors = self.factors[f"{name}.{layer}"]
                with_bias = np.hstack([a, np.ones((len(a), len(factors.inputs) - a.shape[1]), np.float32)])
                if not np.isfinite(with_bias.sum() + g.sum()):
                    raise Diverged(f"Fisher matrix of the {name}")
                factors.observe(with_bias, g, share)
