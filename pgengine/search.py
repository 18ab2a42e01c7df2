"""A search over hyperparameters. Optuna samples and prunes, from a study that is rebuilt for each question."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

from pydantic import Discriminator, Field, Tag, model_validator

from pgengine.validation import Model, real, whole

if TYPE_CHECKING:
    import optuna

RUNGS = 10
"""Trials are compared at each tenth of their training."""
_FIRST_RUNG_TO_PRUNE = 3
_TRIALS_BEFORE_PRUNING = 5
_PERCENTILES = {"median": 50, "quartile": 25}


class _Range(Model):
    low: float
    high: float
    log: bool = False
    """Whether each power of ten is equally likely."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.high - self.low < 1e-100:  # not 0, for the sampler divides by fractions of it
            raise ValueError("low must be below high")
        if self.log and self.low <= 0:
            raise ValueError("with log, low must be above 0")
        return self

    @property
    def extremes(self) -> dict[str, Any]:
        """The values that must be valid, by their fields."""
        return {"low": self.low, "high": self.high}


class FloatRange(_Range):
    type: Literal["float"]
    low: Annotated[float, real(ge=-1e15, le=1e15)]
    high: Annotated[float, real(ge=-1e15, le=1e15)]


class IntRange(_Range):
    type: Literal["int"]
    low: Annotated[int, whole(-(10**15), 10**15)]
    high: Annotated[int, whole(-(10**15), 10**15)]


class Choice(Model):
    type: Literal["choice"]
    values: list[Any] = Field(min_length=1, max_length=100)

    @property
    def extremes(self) -> dict[str, Any]:
        return {f"values.{index}": value for index, value in enumerate(self.values)}


Dimension = Annotated[
    Annotated[FloatRange, Tag("<float>")] | Annotated[IntRange, Tag("<int>")] | Annotated[Choice, Tag("<choice>")],
    Discriminator(
        lambda value: f"<{value.get('type') if isinstance(value, dict) else getattr(value, 'type', None)}>",
        custom_error_type="type",
        custom_error_message="expected an object whose type is float, int or choice",
    ),
]


class Search(Model):
    space: dict[str, Dimension] = Field(min_length=1, max_length=50)
    """The hyperparameters to vary."""
    trials: Annotated[int, whole(1, 500)] = 20
    parallel: Annotated[int, whole(1, 100)] | None = None
    """How many trials are under way at a time; by default, as many as find a free worker."""
    sampler: Literal["tpe", "random"] = "tpe"
    """tpe draws 10 trials at random, and then more near those that did well."""
    pruner: Literal["median", "quartile", "none"] = "median"
    """Stops a trial that is behind half, or a quarter, of the finished ones at the same point of their training."""


class Past(NamedTuple):
    """An earlier trial."""

    status: str
    hyperparameters: Mapping[str, Any]
    score: float | None
    curve: Sequence[float]


def curve(checkpoints: Sequence[tuple[int, float]], total_steps: int) -> list[float]:
    """The best score so far, at the first checkpoint to reach each rung. Those are steps and scores, by rising step."""
    rungs: list[float] = []
    best = float("-inf")
    for step, score in checkpoints:
        best = max(best, score)
        rungs += [best] * (min(RUNGS, step * RUNGS // total_steps) - len(rungs))
    return rungs


def sample(search: Search, past: Sequence[Past], seed: int) -> dict[str, Any]:
    import optuna

    kind = optuna.samplers.TPESampler if search.sampler == "tpe" else optuna.samplers.RandomSampler
    study = _study(search, past if search.sampler == "tpe" else (), sampler=kind(seed=seed % 2**32))
    drawn = study.ask(_distributions(search)).params
    return {
        name: each.values[drawn[name]] if isinstance(each, Choice) else drawn[name]
        for name, each in search.space.items()
    }


def should_prune(search: Search, past: Sequence[Past], so_far: Sequence[float]) -> bool:
    if search.pruner == "none" or not _FIRST_RUNG_TO_PRUNE <= len(so_far) < RUNGS:
        return False
    import optuna

    pruner = optuna.pruners.PercentilePruner(_PERCENTILES[search.pruner], n_startup_trials=_TRIALS_BEFORE_PRUNING)
    trial = _study(search, past, pruner=pruner).ask()
    trial.report(so_far[-1], len(so_far))
    return trial.should_prune()


def _distributions(search: Search) -> dict[str, "optuna.distributions.BaseDistribution"]:
    from optuna import distributions

    def of(each: Dimension) -> distributions.BaseDistribution:
        if isinstance(each, Choice):  # by position, since Optuna takes no lists or objects as values
            return distributions.CategoricalDistribution(range(len(each.values)))
        if isinstance(each, IntRange):
            return distributions.IntDistribution(each.low, each.high, each.log)
        return distributions.FloatDistribution(each.low, each.high, each.log)

    return {name: of(each) for name, each in search.space.items()}


def _study(search: Search, past: Sequence[Past], **parts: Any) -> "optuna.Study":
    import optuna
    from optuna.trial import TrialState

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    # The sampler ignores failed trials, and would go back to them. Pruned with no score, they rank last.
    states = {"succeeded": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.PRUNED}
    study, distributions = optuna.create_study(direction="maximize", **parts), _distributions(search)
    for trial in (trial for trial in past if trial.status != "cancelled"):
        values = trial.hyperparameters
        frozen = optuna.trial.create_trial(
            state=states.get(trial.status, TrialState.RUNNING),
            value=trial.score if trial.status == "succeeded" else None,
            params={
                name: each.values.index(values[name]) if isinstance(each, Choice) else values[name]
                for name, each in search.space.items()
            },
            distributions=distributions,
            intermediate_values={} if trial.status == "failed" else dict(enumerate(trial.curve, 1)),
        )
        study.add_trial(frozen)
    return study
