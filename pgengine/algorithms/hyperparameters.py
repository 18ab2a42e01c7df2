"""The hyperparameters that all algorithms share. Names and meanings are Stable-Baselines3's where it has them."""

import copy
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AliasChoices, Discriminator, Field, Tag, ValidationInfo, field_validator

from pgengine.layout import Layout, feature_count, images
from pgengine.networks.architecture import Activation, Architecture, Cell, Recurrence
from pgengine.networks.optimizer import Method
from pgengine.objective import Name, Objective
from pgengine.schedule import Schedule
from pgengine.task import Task
from pgengine.validation import Model, real, whole

Count = Annotated[int, whole(1, 10**9)]
Role = Literal["pi", "vf"]
Copies = Annotated[int, whole(1, 65_536)]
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
    Annotated[Widths, Tag("<shared>")]
    | Annotated[SeparateWidths, Tag("<separate>")]
    | Annotated[Literal["linear", "tabular"], Tag("<named>")],
    Discriminator(
        lambda value: (
            "<named>"
            if isinstance(value, str)
            else "<separate>"
            if isinstance(value, dict | SeparateWidths)
            else "<shared>"
        )
    ),
]


class Hyperparameters(Model):
    learning_rate: Schedule = 3e-4
    """The optimiser's step size."""
    optimizer: Method = "adam"
    """The update rule for gradient steps."""
    max_grad_norm: Positive | None = None
    """A longer gradient is scaled down to this norm; null for no clipping."""
    net_arch: NetArch = (64, 64)
    """The widths of the hidden layers, or linear, or tabular. The actor and the critic share none."""
    activation_fn: Activation = "tanh"
    """The hidden layers' nonlinearity."""
    norm_obs: bool = True
    """Standardise observations by their running mean and deviation, which become part of the policy."""
    clip_obs: Positive = 10.0
    """The limit on a standardised observation, in standard deviations."""
    n_stack: Annotated[int, whole(1, 64)] = 1
    """How many of the latest observations the policy sees at once."""
    cnn: bool = True
    """Put images through convolutions, which need torch. If false, they are flattened."""
    recurrent: Cell | None = None
    """Gives the policy a memory, for tasks that one observation does not show in full. It needs torch."""
    recurrent_size: Annotated[int, whole(1, 10**5)] = 64
    """That cell's width."""
    action_masking: bool = True
    """Obey `info["action_mask"]`, where the environment gives it."""
    cores: Annotated[int, whole(1, 1024)] | None = None
    """The most cores for large networks, and processes for slow environments; by default, all of the worker's."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where networks run; cuda needs torch."""
    backend: Literal["auto", "kernels", "torch"] = "auto"
    """What runs the networks; auto is the kernels wherever they can."""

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
    def maximised(self) -> Objective:
        return Objective()

    def layout(self, task: Task) -> Layout:
        memory = Recurrence(cell=self.recurrent, size=self.recurrent_size).memory if self.recurrent else 0
        return Layout(
            task.observation_space, task.action_space, self.n_stack, memory, task.has_masks and self.action_masking
        )

    def network(self, role: Role, task: Task, outputs: int, constants: int = 0, actions: int = 0) -> Architecture:
        """One that reads the task's frames, then `actions` more inputs. A critic reads the actor's memory too."""
        layout, front = self.layout(task), dict[str, Any]()
        if self.cnn and (found := tuple(image for *_, image in images(layout.space))):
            front |= {"images": found, "frames": self.n_stack, "frame_features": feature_count(layout.space)}
        if self.recurrent and role == "pi":
            front["recurrence"] = Recurrence(cell=self.recurrent, size=self.recurrent_size)
        return self.dense(role, layout.seen + actions + layout.memory * (role == "vf"), outputs, constants, **front)

    def dense(self, role: Role, inputs: int, outputs: int, constants: int = 0, **front: Any) -> Architecture:
        arch = getattr(self.net_arch, role, self.net_arch)
        hidden, bias = () if isinstance(arch, str) else arch, arch != "tabular"
        return Architecture(
            inputs=inputs,
            hidden=hidden,
            outputs=outputs,
            constants=constants,
            activation=self.activation_fn,
            bias=bias,
            **front,
        )


class RewardHyperparameters(Hyperparameters):
    n_envs: Copies = 1
    """Copies of the environment that are stepped together; for methods that wait for whole episodes, how many."""
    gamma: Fraction = 0.99
    """The discount factor."""
    norm_reward: bool = True
    """Scale rewards for learning by their running size. Curves and evaluations stay in the environment's units."""


class ObjectiveHyperparameters(RewardHyperparameters):
    objective: Name = "discounted"
    """discounted: returns are discounted and every step counts alike, as in other libraries. start_value: step t also
    counts γᵗ, which gives the true gradient of the discounted return. average_reward: the long-run reward per step.
    average_value: the same update, also reported over 1 − γ."""

    @field_validator("objective")
    @classmethod
    def _value_must_be_finite(cls, objective: str, info: ValidationInfo) -> str:
        if objective == "average_value" and info.data.get("gamma") == 1:
            raise ValueError("average_value is reported over 1 − γ, so gamma must be below 1")
        return objective

    @property
    def maximised(self) -> Objective:
        return Objective(self.objective, self.gamma)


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
