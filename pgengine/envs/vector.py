"""What the collector needs of a batch of environments."""

from abc import ABC, abstractmethod

from pgengine.kernels.compile import Flags, Matrix64, Vector64
from pgengine.state import Stateful


class VectorEnv(Stateful, ABC):
    """An environment whose episode ends starts the next within the same step, so every step is a real transition."""

    observations: Matrix64
    """What each environment shows now, as rows of the observation space."""
    restarted: tuple[int, ...] = ()
    """The environments that the last `load_state_dict` could not put back, and started afresh."""

    @abstractmethod
    def reset(self, seed: int, *purpose: int) -> None:
        """Starts new episodes everywhere. They, and all that follow, depend only on the arguments and the actions."""

    @abstractmethod
    def step(
        self, controls: Matrix64, next_observations: Matrix64, rewards: Vector64, terminated: Flags, truncated: Flags
    ) -> None:
        """Applies one row of `controls` to each environment, and fills in the rest."""

    @abstractmethod
    def close(self) -> None: ...
