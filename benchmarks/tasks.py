"""Environments that only the benchmarks use, and the judge of a policy: fresh episodes in plain Gymnasium."""

from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from pgengine.envs.agents import TeamEnv
from pgengine.policy import Policy
from pgengine.query import Query, answer

EPISODES = 100
_SIDE = 10


def blind_cart_pole() -> gymnasium.Env:
    """CartPole that shows positions and no velocities."""
    seen = spaces.Box(-np.inf, np.inf, (2,))
    return gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), lambda state: state[::2], seen)


class Catch(gymnasium.Env):
    """A ball falls down a 10 × 10 image. The paddle gets 1 for being under it at the bottom, and −1 otherwise."""

    observation_space, action_space = spaces.Box(0, 255, (_SIDE, _SIDE, 1), np.uint8), spaces.Discrete(3, start=-1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.row, self.column, self.paddle = 0, *self.np_random.integers(_SIDE, size=2)
        return self.image(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.row, self.paddle = self.row + 1, min(max(self.paddle + action, 0), _SIDE - 1)
        landed = self.row == _SIDE - 1
        return self.image(), landed * (1.0 if self.paddle == self.column else -1.0), landed, False, {}

    def image(self) -> Any:
        image = np.zeros(self.observation_space.shape, np.uint8)
        image[self.row, self.column] = image[-1, self.paddle] = 255
        return image


gymnasium.register("BlindCartPole-v0", blind_cart_pole, max_episode_steps=500)
gymnasium.register("Catch-v0", Catch)


class Judgement(NamedTuple):
    mean_return: float
    terminated: float
    """The share of episodes that ended before their time limit."""


def judge(policy: Policy, environment: str, seed: int) -> Judgement:
    """Asks for actions as a client would, with one query for all the episodes that are still going."""
    team = environment.startswith("mpe/")
    envs = [
        TeamEnv(environment, continuous_actions=True) if team else gymnasium.make(environment) for _ in range(EPISODES)
    ]
    going = [(env, *env.reset(seed=10**6 + EPISODES * seed + n), None) for n, env in enumerate(envs)]
    total, terminations, space = 0.0, 0, policy.info.action_space
    while going:
        envs, observations, infos, states = map(list, zip(*going, strict=True))
        masks = [info["action_mask"] for info in infos] if policy.info.masked else None
        reply = answer(
            policy, Query(observations=observations, action_mask=masks, state=states if any(states) else None)
        )
        going = []
        for env, row, state in zip(envs, space.parse(reply["actions"], ""), reply.get("state", states), strict=True):
            observation, reward, terminated, truncated, info = env.step(space.unflatten(row))
            total, terminations = total + reward, terminations + terminated
            going += [] if terminated or truncated else [(env, observation, info, state)]
    return Judgement(total / EPISODES, terminations / EPISODES)
