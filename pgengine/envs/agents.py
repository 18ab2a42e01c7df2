"""PettingZoo's parallel environments, each seen as one Gymnasium environment with a part for every agent."""

import importlib
import importlib.util
from functools import cache, partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from pgengine.envs.gymnasium_spaces import AgentSpaces

# The particle environments' actions are discrete unless asked, and deterministic policy gradients need continuous ones.
_PARTICLE_KWARGS = {"continuous_actions": True, "max_cycles": 25}


class TeamEnv(gymnasium.Env[Any, Any]):
    """The reward is the agents' mean. An agent that has left keeps its last observation until all have."""

    def __init__(self, name: str, render_mode: None = None, **kwargs: Any) -> None:
        self.env = importlib.import_module("pettingzoo").make("parallel", name, **kwargs)
        self.agents = list(self.env.possible_agents)
        self.observation_space = AgentSpaces([(str(agent), self.env.observation_space(agent)) for agent in self.agents])
        self.action_space = AgentSpaces([(str(agent), self.env.action_space(agent)) for agent in self.agents])

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observations, _ = self.env.reset(seed=seed)
        if set(observations) != set(self.agents):
            raise ValueError("all of its agents must be there from the start of an episode")
        self._seen, self._gone = dict(observations), dict.fromkeys(self.agents, False)
        return self._report({})

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, rewards, terminated, _, _ = self.env.step(
            {agent: action[str(agent)] for agent in self.env.agents}
        )
        self._seen |= observations
        self._gone |= terminated
        seen, info = self._report(rewards)
        all_gone = all(self._gone.values())
        return seen, sum(rewards.values()) / len(self.agents), all_gone, not (self.env.agents or all_gone), info

    def close(self) -> None:
        self.env.close()

    def _report(self, rewards: dict[Any, float]) -> tuple[Any, dict[str, Any]]:
        extras = np.array([[rewards.get(agent, 0.0), self._gone[agent]] for agent in self.agents]).T.ravel()
        return {str(agent): self._seen[agent] for agent in self.agents}, {"agents": extras}


def registrations() -> dict[str, EnvSpec]:
    """PettingZoo's registry as Gymnasium specs: the particle environments, and those that the operator registered."""
    registry = _pettingzoo_registry()
    return {
        name: EnvSpec(
            name.replace("/", "_"),
            partial(TeamEnv, name),
            kwargs=(_PARTICLE_KWARGS if name.startswith("mpe/") else {}) | dict(spec.kwargs),
        )
        for name, spec in registry.items()
        if not str(spec.entry_point).startswith("pettingzoo.")  # its own have discrete actions or need more packages
    }


@cache
def _pettingzoo_registry() -> dict[str, Any]:
    if importlib.util.find_spec("pettingzoo") is None:
        return {}
    if importlib.util.find_spec("mpe2"):
        importlib.import_module("mpe2")  # which registers them
    registry: dict[str, Any] = importlib.import_module("pettingzoo").parallel_registry
    return registry
