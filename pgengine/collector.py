"""Runs a policy in environments, and hands back what happened."""

import math

import numpy as np

from pgengine.envs.compiled import CompiledEnvs
from pgengine.envs.vector import VectorEnv
from pgengine.errors import Diverged
from pgengine.kernels import experience
from pgengine.kernels.compile import Matrix64, Stream
from pgengine.kernels.experience import Rollout
from pgengine.kernels.rollout import roll_out
from pgengine.networks.on_kernels import KernelNetwork
from pgengine.policy import Policy
from pgengine.progress import tick
from pgengine.state import State, Stateful


class Collector(Stateful):
    """With `learning`, the policy's normaliser follows the observations; without, the policy is left as it is."""

    saved = ("envs", "stream", "running")

    def __init__(self, envs: VectorEnv, policy: Policy, n_steps: int, stream: Stream, learning: bool) -> None:
        self.envs, self.policy, self.stream, self.learning = envs, policy, stream, learning
        n_envs, width = envs.observations.shape
        size, distribution = n_steps * n_envs, policy.distribution
        self.rollout = Rollout(
            observations=np.zeros((size, width)),
            features=np.zeros((size, policy.encoder.features), np.float32),
            actions=np.zeros((size, distribution.width), np.float32),
            log_probs=np.zeros(size, np.float32),
            rewards=np.zeros(size),
            next_observations=np.zeros((size, width)),
            terminated=np.zeros(size, np.bool_),
            truncated=np.zeros(size, np.bool_),
        )
        self.running, self._ended = np.zeros((n_envs, 4)), np.zeros((size, 4))
        outputs = np.zeros((n_envs, distribution.outputs), np.float32)
        self._scratch = outputs, outputs.copy(), np.zeros((n_envs, distribution.width))

    def collect(self, mode: int) -> tuple[Rollout, Matrix64]:
        """The next steps, and a row for each episode that ended in them. The next call overwrites both."""
        envs, policy, r = self.envs, self.policy, self.rollout
        if isinstance(envs, CompiledEnvs) and isinstance(policy.actor, KernelNetwork):
            encoder, pi = policy.encoder, policy.distribution
            roll_out(
                envs.batch, encoder.encoding, self.learning and encoder.adaptive, policy.actor.dense,
                pi.choices, pi.squashed, mode, self.stream, pi.decoding, *self._scratch, r,
            )  # fmt: skip
        else:
            self._step_by_step(mode)
        tick()
        fault = experience.first_fault(r)
        if fault >= 0:
            raise Diverged(experience.FAULTS[fault])
        count = experience.finish_episodes(r.rewards, r.terminated, r.truncated, self.running, self._ended)
        return r, self._ended[:count]

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.running[list(self.envs.restarted)] = 0

    def _step_by_step(self, mode: int) -> None:
        envs, policy, r = self.envs, self.policy, self.rollout
        n_envs = len(self.running)
        for start in range(0, len(r.rewards), n_envs):
            now = slice(start, start + n_envs)
            r.observations[now] = envs.observations
            if self.learning:
                policy.encoder.observe(envs.observations)
            features = r.features[now]
            policy.encoder.encode_into(envs.observations, features)
            actions, log_probs, _ = policy.distribution.sample(policy.actor.predict(features), mode, self.stream)
            r.actions[now], r.log_probs[now] = actions, log_probs
            controls = policy.distribution.controls(actions)
            if not math.isfinite(sum(controls.ravel().tolist())):
                return  # `first_fault` names the cause; a simulator must not be handed NaN
            envs.step(controls, r.next_observations[now], r.rewards[now], r.terminated[now], r.truncated[now])
            tick()
