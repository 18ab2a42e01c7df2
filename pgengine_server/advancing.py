"""Moving an experiment on. Any process may do so at any time, and may die doing it.

All is decided from the rows, outside any transaction. A trial's number can be taken once, so of two processes that
decide together, one has its way.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from pgengine.errors import InvalidInput
from pgengine.search import Past, Search, sample, should_prune
from pgengine_server.store import Conflict, Database, NotFound, datasets, experiments, leases, trials
from pgengine_server.store.experiments import Experiment
from pgengine_server.store.trials import Trial
from pgengine_server.store.wakeups import Wakeups

if TYPE_CHECKING:
    from pgengine.jobs import Given

_MOST_SAMPLES_AT_ONCE = 20
_MOST_HELD_UP = 3


def advance(db: Database, wakeups: Wakeups, experiment_id: str, *, idle: bool = False) -> int:
    """Settle, prune and start trials, or end the experiment. Returns how many jobs it has queued.

    `idle` says that the caller has a trainer with nothing to do.
    """
    turn = None
    with suppress(Conflict, NotFound):  # it has just been ended or deleted
        experiment = experiments.get(db, experiment_id)
        if experiment.status == "running":
            turn = _Turn(db, experiment)
            try:
                turn.take(idle)
            except NotFound as error:  # or its dataset has been
                experiments.end(db, experiment_id, "failed", str(error))
    queued = turn.queued if turn else 0
    all(wakeups.training() for _ in range(queued))  # stops at the first failure
    return queued


def describe(given: "Given") -> dict[str, Any]:
    """As JSON, so that no worker has to build the environment to learn its spaces."""
    fields = {name: value for name, value in given._asdict().items() if name != "dataset"}
    return {name: _adapter(name).dump_python(value, mode="json") for name, value in fields.items()}


def spec_of(job: dict[str, Any], hyperparameters: dict[str, Any], given: "Given") -> dict[str, Any]:
    from pgengine.jobs import KINDS, parse

    request = parse(job | {"hyperparameters": job.get("hyperparameters", {}) | hyperparameters})
    return KINDS["train"].resolve(request, given).model_dump(mode="json")


class _Turn:
    def __init__(self, db: Database, experiment: Experiment) -> None:
        self._db, self._experiment, self.queued = db, experiment, 0
        self._holding = partial(experiments.holding, db, experiment.id)
        self._given: Callable[[], Given] = cache(partial(_given, db, experiment))

    def take(self, idle: bool) -> None:
        experiment, searched = self._experiment, self._experiment.searched
        found, best = self._settled(), {}
        if experiment.search:
            if len(found) <= searched:
                found = self._search(Search.model_validate(experiment.search), found, idle)
            if len(found) < searched or not all(trial.settled for trial in found[:searched]):
                return None
            if (winner := trials.winner(found[:searched])) is None:
                return self._fail("no trial of the search succeeded", found)
            best = winner.hyperparameters
        if missing := range(len(found), searched + experiment.seeds):
            spec = self._spec(best)
            for number in missing:
                self._add(number, best, spec)
        elif all(trial.settled for trial in found):
            if not any(trial.status == "succeeded" for trial in found[searched:]):
                return self._fail("no seed succeeded", found[searched:])
            experiments.end(self._db, experiment.id, "succeeded")
        return None

    def _search(self, search: Search, found: list[Trial], idle: bool) -> list[Trial]:
        unjudged = [trial for trial in found if not trial.settled and len(trial.curve) > trial.judged]
        for trial in unjudged:
            prune = should_prune(search, _past(found), trial.curve)
            with self._holding() as connection:
                trials.judge(self._db, connection, self._experiment.id, trial, prune=prune)
        found = self._settled() if unjudged else found
        for _ in range(_MOST_SAMPLES_AT_ONCE):
            room = sum(not trial.settled for trial in found) < (search.parallel or 1)
            if len(found) >= search.trials or not (room or (idle and not search.parallel and self._may_grow(found))):
                break
            drawn = sample(search, _past(found), self._experiment.seed + len(found))
            self._add(len(found), drawn, self._spec(drawn))
            found, idle = self._settled(), idle and not self.queued
        return found

    def _may_grow(self, found: list[Trial]) -> bool:
        # Trials that wait for a scorer or simulators leave trainers idle, which would draw the whole search blind.
        held_up = sum(not trial.settled and trial.status != "running" for trial in found)
        return held_up < _MOST_HELD_UP and not leases.waiting(self._db, seconds=0)

    def _settled(self) -> list[Trial]:
        experiment_id = self._experiment.id
        while True:
            found = trials.of(self._db, [experiment_id])[experiment_id]
            if not any(trial.ended and not trial.settled for trial in found):
                return found
            with self._holding() as connection:
                trials.settle(connection, experiment_id)

    def _spec(self, hyperparameters: dict[str, Any]) -> dict[str, Any] | str:
        try:
            return spec_of(self._experiment.job, hyperparameters, self._given())
        except InvalidInput as error:
            return str(error)

    def _add(self, number: int, hyperparameters: dict[str, Any], spec: dict[str, Any] | str) -> None:
        experiment = self._experiment
        name = f"{(experiment.name or experiment.id)[:190]} #{number}"
        seeded = spec if isinstance(spec, str) else spec | {"seed": experiment.seed + number}
        with self._holding() as connection:
            added = trials.add(self._db, connection, experiment.id, number, hyperparameters, seeded, name)
        self.queued += added and not isinstance(spec, str)

    def _fail(self, what: str, found: list[Trial]) -> None:
        cause = next((f"; trial {trial.number}: {trial.reason}" for trial in found if trial.reason), "")
        experiments.end(self._db, self._experiment.id, "failed", what + cause)


def _past(found: list[Trial]) -> list[Past]:
    return [Past(trial.status, trial.hyperparameters, trial.score, trial.curve) for trial in found]


def _given(db: Database, experiment: Experiment) -> "Given":
    # Imported late: these load the kernels, which a worker that runs no search does without.
    from pgengine.datasets.reading import from_bytes
    from pgengine.jobs import Given

    stored, dataset_id = experiments.described(db, experiment.id), experiment.job.get("dataset")
    dataset = from_bytes(datasets.file(db, dataset_id)) if dataset_id else None
    return Given(dataset=dataset, **{name: _adapter(name).validate_python(value) for name, value in stored.items()})


@cache
def _adapter(field: str) -> TypeAdapter[Any]:
    from pgengine.jobs import Given

    return TypeAdapter(Given.__annotations__[field])
