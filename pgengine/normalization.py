"""Running statistics that make the scale of observations and rewards not matter."""

import math

import numpy as np

from pgengine.errors import Diverged
from pgengine.kernels import encoding, estimators
from pgengine.kernels.compile import Matrix, Matrix64, View64
from pgengine.kernels.experience import Rollout
from pgengine.layout import Layout, images
from pgengine.state import Stateful


class ObservationEncoder(Stateful):
    """Rows to a network's inputs. Discrete columns become one-hot, and an image's bytes fractions of 255; the other
    columns of the frames are standardised, if `clip` is given.
    """

    saved = ("moments",)

    def __init__(self, layout: Layout, clip: float | None) -> None:
        self.layout, self.features, self.adaptive = layout, layout.features, clip is not None
        self.moments = np.zeros((4, layout.width)).T
        self.moments[:, encoding.SCALE], self.moments[layout.stacked :, encoding.COUNT] = 1, -1
        frames = self.moments[: layout.stacked].reshape(layout.frames, -1, 4)
        for box, column, _ in images(layout.space):
            if box.dtype == "uint8":
                frames[:, column : column + box.width, [encoding.COUNT, encoding.SCALE]] = -1, 1 / 255
        choices = np.concatenate([*[layout.space.columns.choices] * layout.frames, np.zeros(layout.carried, np.int64)])
        self.encoding = encoding.Encoding(choices, self.moments.T, clip or math.inf)

    def observe(self, observations: Matrix64) -> None:
        if self.adaptive:
            encoding.observe(self.encoding, observations)

    def encode(self, observations: View64) -> Matrix:
        features = np.empty((len(observations), self.features), np.float32)
        self.encode_into(np.ascontiguousarray(observations), features)
        return features

    def encode_into(self, observations: Matrix64, features: Matrix) -> None:
        encoding.encode(self.encoding, observations, features)


class RewardScaler(Stateful):
    """Keeps the root mean square of the discounted sum of past rewards at 1.

    Unlike the standard deviation, this cannot vanish while rewards do not, so rewards need no clipping,
    which would change the task.
    """

    saved = ("running", "totals")

    def __init__(self, enabled: bool, gamma: float, n_envs: int, largest: float = math.inf) -> None:
        """The scale is smaller where that is needed to keep every such sum so far within `largest`."""
        self.enabled, self.gamma, self.largest = enabled, gamma, largest
        self.running, self.totals = np.zeros(n_envs), np.zeros(3)

    def observe(self, rollout: Rollout) -> float:
        """Takes a rollout into account, and returns what to multiply rewards by."""
        if not self.enabled:
            return 1.0
        ends = rollout.terminated, rollout.truncated
        estimators.observe_returns(rollout.rewards, *ends, self.gamma, self.running, self.totals)
        count, squares, peak = self.totals.tolist()
        if squares == math.inf:  # the scale would be 0 from here on
            raise Diverged("rewards' variance")
        return min(math.sqrt(count / squares), self.largest / peak) if squares else 1.0
