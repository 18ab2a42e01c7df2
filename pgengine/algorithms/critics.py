"""The critics of on-policy methods, v(s) and Q(s, a), behind the same calls."""

import numpy as np

from pgengine.distribution import Distribution
from pgengine.kernels.compile import Matrix, Stream, Vector
from pgengine.kernels.distributions import GREEDY, SAMPLE
from pgengine.networks.architecture import Architecture
from pgengine.networks.interface import Network
from pgengine.policy import Policy


class StateCritic:
    """v(s). It takes actions only so that it can stand in for Q."""

    def __init__(self, network: Network) -> None:
        self.network = network

    def predict(self, features: Matrix, actions: Matrix | None = None) -> Vector:
        return self.network.predict(features).ravel()

    def regress(self, features: Matrix, actions: Matrix, targets: Vector, coefficient: float) -> Vector:
        """Sets the gradient of −coefficient·mean (target − value)², and returns target − value."""
        return self.network.regress(features, targets, coefficient)

    def differentiate(self, features: Matrix, actions: Matrix) -> None:
        """Sets the gradient of the one value that these give."""
        self.network.backward(np.ones_like(self.network.forward(features)))


class ActionCritic(StateCritic):
    """Q(s, a). Continuous actions are inputs, and each discrete option has an output, so a table stays a table."""

    def __init__(self, network: Network, policy: Policy, stream: Stream) -> None:
        super().__init__(network)
        self._actor, self._pi, self._stream = policy.actor, policy.distribution, stream
        self._seen = policy.layout.seen
        self._starts = np.cumsum(self._pi.choices) - self._pi.choices

    @staticmethod
    def architecture(state_critic: Architecture, pi: Distribution) -> Architecture:
        return Architecture(
            **dict(state_critic) | {"inputs": state_critic.inputs + pi.gaussians, "outputs": pi.logits or 1}
        )

    def predict(self, features: Matrix, actions: Matrix | None = None) -> Vector:
        """With no actions, at ones that the policy draws."""
        if actions is None:
            actions = self._pi.sample(self._actor.predict(features), SAMPLE, self._stream).actions
        return self._pick(self.network.predict(self._inputs(features, actions)), self._one_hot(actions))

    def regress(self, features: Matrix, actions: Matrix, targets: Vector, coefficient: float) -> Vector:
        picked = self._one_hot(actions)
        errors = targets - self._pick(self.network.forward(self._inputs(features, actions)), picked)
        self.network.backward(picked * errors[:, None] * np.float32(2 * coefficient / len(errors)))
        return errors

    def differentiate(self, features: Matrix, actions: Matrix) -> None:
        self.network.forward(self._inputs(features, actions))
        self.network.backward(self._one_hot(actions))

    def baseline(self, features: Matrix) -> Vector:
        """Q averaged over the discrete options, at the mean continuous action: it does not depend on the one drawn."""
        likeliest = self._pi.sample(self._actor.predict(features), GREEDY, self._stream)
        shares = likeliest.probabilities[:, : self._pi.logits] if self._pi.logits else self._one_hot(likeliest.actions)
        return self._pick(self.network.predict(self._inputs(features, likeliest.actions)), shares)

    def _inputs(self, features: Matrix, actions: Matrix) -> Matrix:
        return (
            np.hstack([features[:, : self._seen], actions[:, len(self._starts) :]]) if self._pi.gaussians else features
        )

    def _one_hot(self, actions: Matrix) -> Matrix:
        if not self._pi.logits:
            return np.ones((len(actions), 1), np.float32)
        picked = np.zeros((len(actions), self._pi.logits), np.float32)
        picked[np.arange(len(actions))[:, None], actions[:, : len(self._starts)].astype(int) + self._starts] = 1
        return picked

    @staticmethod
    def _pick(outputs: Matrix, shares: Matrix) -> Vector:
        values: Vector = np.einsum("ij,ij->i", outputs, shares)
        return values
