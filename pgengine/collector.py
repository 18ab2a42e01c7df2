"""Runs a policy in environments, and hands back what happened."""

import math
from typing import NamedTuple

import numpy as np

from pgengine.envs.compiled import CompiledEnvs
from pgengine.envs.history import WithHistory
from pgengine.envs.vector import VectorEnv
from pgengine.errors import Diverged
from pgengine.kernels import experience
from pgengine.kernels.compile import Matrix64, Stream, unchecked
from pgengine.kernels.experience import LENGTH, RETURN, Rollout
from pgengine.kernels.random import new_stream
from pgengine.kernels.rollout import roll_out
from pgengine.networks.on_kernels import KernelNetwork
from pgengine.policy import Policy
from pgengine.progress import tick
from pgengine.state import State, Stateful

_RECENT_EPISODES = 100
# Their arguments are all made here or in constructors, once.
_roll_out, _account = unchecked(roll_out), unchecked(experience.account)


class Plan(NamedTuple):
    """The shape of a rollout."""

    n_envs: int
    n_steps: int
    episodes: int = 0
    """If not 0, there is one environment, and the rollout stops early once this many episodes have ended."""
    adapt: bool = True
    """Whether the policy's normaliser follows the observations."""
    actors: int = 0
    """If not 0, this many actors each collect such rollouts, side by side."""


class Tally(Stateful):
    """What has been collected so far."""

    saved = ("steps", "episodes", "recent", "totals")

    def __init__(self) -> None:
        self.steps = self.episodes = 0
        self.recent = np.zeros((_RECENT_EPISODES, 2))
        self.totals = np.zeros(2)
        """Steps and reward since the last `metrics`."""

    def add(self, ended: Matrix64) -> None:
        self.episodes += len(ended)
        self.recent = np.concatenate([self.recent, ended[:, RETURN : LENGTH + 1]])[-_RECENT_EPISODES:]

    def metrics(self) -> dict[str, float]:
        steps, reward = self.totals.tolist()
        self.totals[:] = 0
        metrics = {"rollout/reward_per_step": reward / steps}
        if self.episodes:
            mean_return, mean_length = self.recent[-self.episodes :].mean(axis=0)
            metrics |= {"rollout/ep_rew_mean": mean_return, "rollout/ep_len_mean": mean_length}
        return metrics


class Collector(Stateful):
    saved = ("envs", "stream", "running", "tally")

    def __init__(self, envs: VectorEnv, policy: Policy, plan: Plan, stream: Stream, gamma: float = 1.0) -> None:
        self.envs, self.policy, self.plan, self.stream, self.gamma = envs, policy, plan, stream, gamma
        size, width, distribution = plan.n_steps * plan.n_envs, envs.observations.shape[1], policy.distribution
        self.rollout = Rollout(
            observations=np.zeros((size, width)),
            features=np.zeros((size, policy.encoder.features), np.float32),
            actions=np.zeros((size, distribution.width), np.float32),
            log_probs=np.zeros(size, np.float32),
            rewards=np.zeros(size),
            next_observations=np.zeros((size, width)),
            terminated=np.zeros(size, np.bool_),
            truncated=np.zeros(size, np.bool_),
            discounts=np.zeros(size, np.float32),
            following=envs.observations,
        )
        self.running, self._ended = np.zeros((plan.n_envs, experience.COLUMNS)), np.zeros((size, experience.COLUMNS))
        self.ended = self._ended[:0]
        """A row for each episode that ended in the last rollout."""
        self.tally = Tally()
        outputs = np.zeros((plan.n_envs, distribution.outputs), np.float32)
        self._scratch = outputs, outputs.copy(), np.zeros((plan.n_envs, distribution.width))

    @property
    def steps(self) -> int:
        return self.tally.steps

    def collect(self, mode: int) -> Rollout:
        """The next steps. The next call overwrites them."""
        rollout = self.play(mode)
        self.count(rollout, self.tally)
        return rollout

    def play(self, mode: int) -> Rollout:
        envs, policy, r = self.envs, self.policy, self.rollout
        if isinstance(envs, CompiledEnvs) and isinstance(policy.actor, KernelNetwork):
            encoder, pi = policy.encoder, policy.distribution
            rows = _roll_out(
                envs.batch, encoder.encoding, self.plan.adapt and encoder.adaptive, policy.actor.dense,
                pi.choices, pi.squash, mode, self.stream, pi.decoding, *self._scratch, self.plan.episodes, r,
            )  # fmt: skip
        else:
            rows = self._step_by_step(mode)
        if rows < len(r.rewards):
            r = Rollout._make([*(array[:rows] for array in r[:-1]), r.following])
        tick()
        return r

    def count(self, r: Rollout, tally: Tally) -> None:
        tally.steps += len(r.rewards)
        count = _account(r, self.gamma, self.running, self._ended, tally.totals)
        if count < 0:
            raise Diverged(experience.FAULTS[~count])
        self.ended = self._ended[:count]
        if count:
            tally.add(self.ended)

    def restart(self, seed: int, *purpose: int) -> None:
        """Abandons the running episodes. All luck from here on depends on the arguments alone."""
        self.envs.reset(seed, *purpose, 0)
        self.stream[:], self.running[:] = new_stream(seed, *purpose, 1), 0

    def metrics(self) -> dict[str, float]:
        return self.tally.metrics()

    @property
    def restored_exactly(self) -> bool:
        return not self.envs.restarted

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.running[list(self.envs.restarted)] = 0

    def close(self) -> None:
        self.envs.close()

    def _step_by_step(self, mode: int) -> int:
        envs, policy, r, n_envs, episodes = self.envs, self.policy, self.rollout, self.plan.n_envs, 0
        for start in range(0, len(r.rewards), n_envs):
            now = slice(start, start + n_envs)
            r.observations[now] = envs.observations
            if self.plan.adapt:
                policy.encoder.observe(envs.observations)
            features = r.features[now]
            policy.encoder.encode_into(envs.observations, features)
            outputs, memory = policy.outputs(features)
            if isinstance(envs, WithHistory):
                envs.memory = memory
            actions, log_probs, _ = policy.distribution.sample(outputs, mode, self.stream)
            r.actions[now], r.log_probs[now] = actions, log_probs
            controls = policy.distribution.controls(actions)
            if not math.isfinite(sum(controls.ravel().tolist())):
                return now.stop  # `account` names the cause; a simulator must not be handed NaN
            envs.step(controls, r.next_observations[now], r.rewards[now], r.terminated[now], r.truncated[now])
            tick()
            if self.plan.episodes and (r.terminated[start] or r.truncated[start]):
                episodes += 1
                if episodes == self.plan.episodes:
                    return now.stop
        return len(r.rewards)
