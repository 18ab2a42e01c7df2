"""A network with a value for each option, whose sum over an action's options predicts its return."""

import numpy as np

from pgengine.algorithms.hyperparameters import Hyperparameters
from pgengine.algorithms.offline_pg import regress
from pgengine.decisions import options
from pgengine.decisions.log import Log
from pgengine.kernels.compile import Matrix64, Vector64
from pgengine.layout import Layout
from pgengine.networks.backends import backend_for
from pgengine.networks.optimizer import Optimizer
from pgengine.networks.weights import Weights
from pgengine.normalization import ObservationEncoder
from pgengine.state import prefixed

_BATCH, _EPOCHS, _FEWEST_UPDATES, _MOST_UPDATES, _RATE = 128, 8, 50, 4000, 5e-3
_ROWS_AT_ONCE = 1024


class RewardModel:
    def __init__(self, layout: Layout, log: Log, targets: Vector64, rng: np.random.Generator) -> None:
        hp, self._choices = Hyperparameters(), layout.actions.columns.choices
        self._encoder = ObservationEncoder(layout, hp.clip_obs)
        self._encoder.observe(log.observations)
        self._mean, self._scale = targets.mean(), targets.std() or 1.0
        standard = ((targets - self._mean) / self._scale).astype(np.float32)

        architecture = hp.dense("vf", layout.features, int(self._choices.sum()))
        weights = Weights(backend_for("cpu", on_torch=False), critic=architecture)
        weights.load_state_dict(prefixed("critic", architecture.initial_weights(rng, head_gain=0)))
        self._critic, optimizer = weights.networks["critic"], Optimizer(weights, "adam", None, epsilon=1e-5)
        updates = min(max(_EPOCHS * len(log) // _BATCH, _FEWEST_UPDATES), _MOST_UPDATES)
        for update, rows in enumerate(rng.integers(len(log), size=(updates, _BATCH))):
            taken = options.one_hot(self._choices, log.actions[rows])
            regress(self._critic, self._encoder.encode(log.observations[rows]), taken, standard[rows])
            optimizer.step(_RATE * (1 - update / updates))

    def predict(self, log: Log, probabilities: Matrix64) -> Matrix64:
        """Two columns: the prediction for each logged action, and its mean over a policy's actions."""
        parts = np.array_split(log.observations, -(-len(log) // _ROWS_AT_ONCE))
        values = np.vstack([self._critic.predict(self._encoder.encode(part)) for part in parts])
        q, v = values[options.places(self._choices, log.actions)].sum(axis=1), (probabilities * values).sum(axis=1)
        predictions: Matrix64 = self._mean + self._scale * np.column_stack([q, v])
        return predictions
