"""What training reports, as data."""

from typing import Literal, NamedTuple

from pgengine.validation import Model


class Point(NamedTuple):
    """One value of a curve; None stands for NaN or infinity."""

    name: str
    step: int
    value: float | None


Metric = Literal[
    "return", "discounted_return", "reward_per_step", "log_likelihood", "estimated_return", "one_step_return"
]


class Evaluation(Model):
    """A policy's result on episodes, or rows of a dataset, that it did not train on."""

    metric: Metric
    """What `score` measures: the job's own objective."""
    score: float
    average_value: float | None = None
    """For that objective alone: the reward per step over 1 − γ."""
    mean_return: float | None = None
    """Null, as are the next two, if the job has no environment."""
    std_return: float | None = None
    mean_length: float | None = None
    episodes: int
    deterministic: bool
    """Whether actions were greedy rather than sampled."""
    cut_off: int = 0
    """Episodes stopped by `eval_max_steps` because the environment has no time limit of its own."""
    kl: float | None = None
    """For text with a KL penalty: the exact KL from the starting model, summed over a text's tokens."""
    rewards: dict[str, float] | None = None
    """For text: the mean of each reward, before its weight."""


class Sample(Model):
    """What a language model wrote for a held-out prompt."""

    prompt: str
    text: str
    reference: str | None
    reward: float | None
    deterministic: bool
