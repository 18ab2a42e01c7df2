"""The time average of a policy, which converges against an adapting opponent while the policy itself cycles."""

import numpy as np

from pgengine.kernels.experience import Rollout
from pgengine.networks.architecture import Architecture
from pgengine.networks.on_kernels import KernelBackend
from pgengine.networks.weights import Weights
from pgengine.policy import Policy
from pgengine.state import Stateful


class AveragePolicy(Stateful):
    """How often each action has been taken at each observation. Averaging the weights would not give this."""

    saved = ("counts",)

    def __init__(self, policy: Policy) -> None:
        self._info = policy.info
        self.counts = np.ones((policy.layout.seen, policy.distribution.logits))  # uniform where never seen

    def observe(self, rollout: Rollout) -> None:
        np.add.at(self.counts, (rollout.observations[:, 0].astype(int), rollout.actions[:, 0].astype(int)), 1)

    def policy(self) -> Policy:
        observations, actions = self.counts.shape
        table = Architecture(inputs=observations, hidden=(), outputs=actions, activation="tanh", bias=False)
        weights = Weights(KernelBackend(), actor=table)
        weights.load_state_dict({"actor.0.weight": np.log(self.counts / self.counts.sum(axis=1, keepdims=True)).T})
        return Policy(self._info.model_copy(update={"network": table}), weights)
