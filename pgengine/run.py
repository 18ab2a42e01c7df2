"""What every kind of job is to whoever drives it: a state machine that advances, reports, and can be saved."""

import math
import time
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pgengine import archive
from pgengine.crew import Crew
from pgengine.datasets.dataset import Dataset
from pgengine.errors import Diverged, InvalidFile, Stalled
from pgengine.networks.interface import BackendName
from pgengine.policy import Policy
from pgengine.results import Evaluation, Point, Sample
from pgengine.state import Stateful


class Checkpoint(NamedTuple):
    step: int
    policy: Policy
    greedy: Evaluation | None
    """None where only the episodes of training can be scored."""
    sampled: Evaluation
    confirmed: Evaluation | None
    """Set if this is the best so far: its better mode on fresh episodes, which being picked has not inflated."""
    samples: list[Sample] | None = None

    @property
    def evaluation(self) -> Evaluation:
        return self.greedy if self.greedy and self.policy.info.deterministic else self.sampled


class Report(NamedTuple):
    points: list[Point]
    checkpoint: Checkpoint | None


class Run(Stateful, ABC):
    saved: ClassVar[tuple[str, ...]] = ("reproducible",)
    label: str
    """Tells this run's states from those of another kind or algorithm."""
    total_steps: int
    backend: BackendName = "kernels"
    crew = Crew(1)
    reproducible = True
    reached = False
    """Whether it is done early, at its target. This is not saved, so a resumed run goes on to another checkpoint."""
    stalled: str | None = None
    """Why an outside service has kept the latest `advance` from going on. The state is fit to save."""
    origin: dict[str, Any] | None = None
    """What the run was built from besides its spec, as its state's header records it."""

    @property
    @abstractmethod
    def steps(self) -> int: ...

    @property
    def done(self) -> bool:
        return self.steps >= self.total_steps

    def advance(self, seconds: float = 0.2) -> Report:
        """Runs whole iterations until the time is up or a checkpoint is due. Where it returns changes no result."""
        deadline, points, checkpoint = time.perf_counter() + seconds, list[Point](), None
        self.stalled = None
        try:
            # What overflows is caught by name, and ends the run.
            with np.errstate(all="ignore"), self.crew.shift():
                while not self.done:
                    checkpoint = self._iterate(points)
                    if checkpoint or time.perf_counter() >= deadline:
                        break
                self._check()
        except Stalled as error:
            self.stalled = str(error)
        except Diverged as error:
            error.step = self.steps
            raise
        return Report(points, checkpoint)

    def pieces(self) -> archive.Pieces:
        """Its whole state, valid until it next advances."""
        return archive.pieces("trainer state", {"run": self.label, "origin": self.origin}, self.state_dict())

    def state(self) -> bytes:
        return b"".join(self.pieces())

    def dataset(self) -> Dataset | None:
        """What a finished run has recorded, if it records."""
        return None

    def result(self) -> dict[str, Any] | None:
        """What a finished run has found, as JSON, if that is not a policy."""
        return None

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _iterate(self, points: list[Point]) -> Checkpoint | None:
        """One iteration, which adds any points of the curves to `points`."""

    def _check(self) -> None:
        """Raises Diverged if the state is not fit to save."""

    def _points(self, metrics: dict[str, float]) -> list[Point]:
        steps = self.steps
        return [Point(name, steps, float(value) if math.isfinite(value) else None) for name, value in metrics.items()]

    def _restore(self, state: bytes) -> None:
        header, arrays = archive.unpack("trainer state", state)
        shapes = {name: array.shape for name, array in self.state_dict().items() if array.size}
        if header["run"] != self.label or any(
            name not in arrays or arrays[name].shape != shapes[name] for name in shapes
        ):
            raise InvalidFile("the trainer state is from a run with other settings")
        self.load_state_dict(arrays)
