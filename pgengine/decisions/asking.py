"""A query to a deployment that logs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pgengine.decisions import options, rule
from pgengine.decisions.log import pack
from pgengine.errors import InvalidInput
from pgengine.kernels.compile import Matrix64
from pgengine.masks import mask_bias
from pgengine.policy_info import PolicyInfo
from pgengine.query import Answer, Query, batch_size, mask_list, observation_rows

_RANDOM = np.random.default_rng()
_COPIES = 10  # of each option's probability, while the mixture is worked out


class Asked:
    """The query, checked. With no mask, every action is allowed."""

    def __init__(self, policy: PolicyInfo, query: Query, most_rows: int) -> None:
        self.batch, self._query, self._space = batch_size(query), query, policy.action_space
        if query.seed is not None:
            raise InvalidInput.of(
                "seed", "a deployment that logs must really draw at random; ask its checkpoint instead"
            )
        if query.agent is not None:
            raise InvalidInput.of("agent", "this policy has only one")
        rows, self._choices = self.batch or 1, self._space.columns.choices
        if rows > most_rows:
            raise InvalidInput.of("observations", f"a deployment that logs takes at most {most_rows} at once")
        count = int(self._choices.sum())
        self.observations = observation_rows(policy.observation_space, query, _COPIES * count)
        masks = mask_list(query)
        self.allowed = np.ones((rows, count))
        if masks is not None:
            self.allowed[:] = mask_bias(self._space, masks, "action_mask") == 0
        self.episodes = query.episode if isinstance(query.episode, list) else [query.episode] * rows
        if len(self.episodes) != rows:
            raise InvalidInput.of("episode", f"expected one key for all, or a list of {rows}")

    def as_batch(self) -> dict[str, Any]:
        """A plain query for a policy's probabilities."""
        observations = self._query.observations or [self._query.observation]
        return {"observations": observations, "action_mask": self.allowed.tolist()}

    def decide(
        self, arms: list[Matrix64], shares: Sequence[float], exploration: float
    ) -> tuple[Answer, list[int], list[bytes]]:
        """From each policy's probabilities: the answer, the policy that each decision fell to, and their records."""
        if self._query.deterministic:
            arms = [options.greedy(self._choices, arm) for arm in arms]
        drawn = rule.draw(self._choices, arms, shares, exploration, self.allowed, _RANDOM)
        actions, probabilities = self._space.dump(drawn.actions), drawn.probabilities.tolist()
        propensities, logs = drawn.propensities.tolist(), np.log(drawn.propensities).tolist()
        reply: Answer = {"probabilities": probabilities if self.batch else probabilities[0], "deterministic": False}
        if self.batch:
            reply["actions"], reply["log_probs"], reply["propensities"] = actions, logs, propensities
        else:
            reply["action"], reply["log_prob"], reply["propensity"] = actions[0], logs[0], propensities[0]
        return reply, drawn.arms.tolist(), pack(self.observations, drawn.actions, drawn.propensities, self.allowed)
