"""What training reports, as data."""

from typing import Literal, NamedTuple

from pgengine.validation import Model


class Point(NamedTuple):
    """One value of a curve; None stands for NaN or infinity."""

    name: str
    step: int
    value: float | None


class Evaluation(Model):
    """A policy's result on episodes that it did not train on."""

    metric: Literal["return"] = "return"
    """What `score` measures."""
    score: float
    mean_return: float
    std_return: float
    mean_length: float
    episodes: int
    deterministic: bool
    """Whether actions were greedy rather than sampled."""
    cut_off: int
    """Episodes stopped by `eval_max_steps` because the environment has no time limit of its own."""
