"""The hyperparameters that all algorithms share. Names and meanings are Stable-Baselines3's where it has them."""

import copy
from collections.abc import Callable
from typing import Annotated, Literal, TypeVar

from pydantic import AliasChoices, Discriminator, Field, Tag, ValidationInfo, field_validator

from pgengine.networks.mlp import Activation
from pgengine.networks.optimizer import Method
from pgengine.schedule import Schedule
from pgengine.validation import Model, real, whole

Count = Annotated[int, whole(1, 10**9)]
Repeats = Annotated[int, whole(1, 10**5)]
Fraction = Annotated[float, real(ge=0, le=1)]
Positive = Annotated[float, real(gt=0, le=1e12)]
Coefficient = Annotated[float, real(ge=0, le=1e12)]
Widths = Annotated[tuple[Annotated[int, whole(1, 10**6)], ...], Field(max_length=64)]


class SeparateWidths(Model):
    """Hidden layers for the actor and the critic apart."""

    pi: Widths
    vf: Widths = Field(validation_alias=AliasChoices("vf", "qf"))
    """The critic's; `qf` is accepted too."""


NetArch = Annotated[
    Annotated[Widths, Tag("<shared>")] | Annotated[SeparateWidths, Tag("<separate>")],
    Discriminator(lambda value: "<separate>" if isinstance(value, dict | SeparateWidths) else "<shared>"),
]


class Hyperparameters(Model):
    n_envs: Annotated[int, whole(1, 65_536)] = 1
    """Copies of the environment that are stepped together."""
    gamma: Fraction = 0.99
    """The discount factor."""
    learning_rate: Schedule = 3e-4
    """The optimiser's step size."""
    optimizer: Method = "adam"
    """The update rule for gradient steps."""
    max_grad_norm: Positive | None = None
    """A longer gradient is scaled down to this norm; null for no clipping."""
    net_arch: NetArch = (64, 64)
    """The widths of the hidden layers; [] is linear. The actor and the critic share no weights."""
    activation_fn: Activation = "tanh"
    """The hidden layers' nonlinearity."""
    norm_obs: bool = True
    """Standardise observations by their running mean and deviation, which become part of the policy."""
    clip_obs: Positive = 10.0
    """The limit on a standardised observation, in standard deviations."""
    norm_reward: bool = True
    """Scale rewards for learning by their running size. Curves and evaluations stay in the environment's units."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where networks run; cuda needs torch."""
    backend: Literal["auto", "kernels", "torch"] = "auto"
    """What runs the networks; auto is the kernels on a CPU and torch on a GPU."""

    @field_validator("backend")
    @classmethod
    def _kernels_need_cpu(cls, backend: str, info: ValidationInfo) -> str:
        if backend == "kernels" and info.data.get("device") == "cuda":
            raise ValueError("the kernels run only on device 'cpu'")
        return backend

    @property
    def on_torch(self) -> bool:
        return self.backend == "torch" or self.device != "cpu"

    @property
    def actor_widths(self) -> tuple[int, ...]:
        return self.net_arch.pi if isinstance(self.net_arch, SeparateWidths) else self.net_arch

    @property
    def critic_widths(self) -> tuple[int, ...]:
        return self.net_arch.vf if isinstance(self.net_arch, SeparateWidths) else self.net_arch


H = TypeVar("H", bound=Hyperparameters)


def with_defaults(**defaults: object) -> Callable[[type[H]], type[H]]:
    """Gives inherited fields other defaults, keeping their ranges and descriptions."""

    def change(model: type[H]) -> type[H]:
        for name, default in defaults.items():
            field = model.model_fields[name] = copy.copy(model.model_fields[name])
            field.default = default
        model.model_rebuild(force=True)
        return model

    return change
