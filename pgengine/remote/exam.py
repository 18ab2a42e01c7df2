"""A remote job's last act: a checkpoint, frozen, plays fresh episodes."""

from typing import Self

import numpy as np

from pgengine.kernels.experience import COLUMNS
from pgengine.policy import Policy
from pgengine.remote import records
from pgengine.state import State


class Exam:
    """It takes the first episodes to start, as the first to end would be the short ones.

    After `most_steps` it makes do with those that have ended, as a simulator may vanish or an episode never end.
    """

    def __init__(self, policy: Policy, episodes: int, most_steps: int) -> None:
        self.policy, self.steps_left, self._unstarted = policy, most_steps, episodes
        self._playing = set[int]()
        self.episodes = np.zeros((0, COLUMNS))

    @property
    def over(self) -> bool:
        return self.steps_left <= 0 or not (self._unstarted or self._playing)

    def take(self, rows: records.Records) -> None:
        self.steps_left -= len(rows)
        rows = rows[rows["step"]["checkpoint"] == self.policy.info.step]
        first, last, counted = rows["step"]["length"] == 1, rows["terminated"] | rows["truncated"], []
        for row in np.flatnonzero(first | last).tolist():
            source = int(rows["source"][row])
            if first[row] and self._unstarted:
                self._unstarted -= 1
                self._playing.add(source)
            if last[row] and source in self._playing:
                self._playing.remove(source)
                counted.append(row)
        self.episodes = np.concatenate([self.episodes, records.episodes(rows[counted])])

    def state_dict(self) -> State:
        """With slow simulators, an exam outlasts many of its job's turns."""
        return {
            "policy": np.frombuffer(self.policy.to_bytes(), np.uint8),
            "left": np.array([self._unstarted, self.steps_left]),
            "playing": np.array(sorted(self._playing), np.int64),
            "episodes": self.episodes,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        exam = cls(Policy.from_bytes(state["policy"].tobytes()), *state["left"].tolist())
        exam._playing, exam.episodes = set(state["playing"].tolist()), state["episodes"]
        return exam
