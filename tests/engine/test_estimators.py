import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgengine.kernels import estimators
from pgengine.kernels.distributions import SAMPLE
from pgengine.trainer import Trainer
from tests.engine.probes import quick_spec


@given(
    seed=st.integers(0, 999), steps=st.integers(1, 12), n_envs=st.integers(1, 3), lam=st.sampled_from([0.0, 0.7, 1.0])
)
def test_gae_is_the_weighted_sum_of_its_own_episodes_td_errors(seed, steps, n_envs, lam):
    rng = np.random.default_rng(seed)
    rewards, (values, next_values) = (
        rng.normal(size=(steps, n_envs)),
        rng.standard_normal((2, steps, n_envs), np.float32),
    )
    terminated, truncated = rng.random((2, steps, n_envs)) < 0.2
    deltas, expected = rewards + 0.9 * next_values * ~terminated - values, np.zeros((steps, n_envs))
    for t, n in np.ndindex(steps, n_envs):
        last = min([*np.flatnonzero((terminated | truncated)[t:, n]), steps - 1 - t])
        expected[t, n] = sum((0.9 * lam) ** k * deltas[t + k, n] for k in range(last + 1))
    ours = np.empty(steps * n_envs, np.float32)
    estimators.gae(
        rewards.ravel() / 2,
        2,
        *(a.ravel() for a in (values, next_values, terminated, truncated)),
        n_envs,
        0.9,
        lam,
        ours,
    )
    np.testing.assert_allclose(ours, expected.ravel(), atol=1e-5)


@pytest.mark.parametrize("environment", ["CartPole-v1", "FrozenLake-v1"])
def test_every_step_bootstraps_from_its_true_next_observation(environment):
    """Also the last of the rollout, and one that a time limit ends, whose next row is another episode's."""
    settings = {"gae_lambda": 0.0, "norm_obs": False, "norm_reward": False, "n_steps": 200}
    trainer = Trainer(quick_spec({"id": environment, "max_episode_steps": 15}, "ppo", **settings))
    ppo, rollout = trainer.algorithm, trainer.collector.collect(SAMPLE)
    assert rollout.terminated.any()
    assert (rollout.truncated & ~rollout.terminated).any()
    next_values = ppo.critic.predict(ppo.policy.encoder.encode(rollout.next_observations))
    expected = rollout.rewards + 0.99 * next_values * ~rollout.terminated
    np.testing.assert_allclose(ppo.estimate(rollout).returns, expected, atol=1e-6)


def test_every_step_of_a_rollout_is_in_one_minibatch():
    trainer = Trainer(quick_spec("Pendulum-v1", "ppo", n_envs=1, n_steps=65))
    batch = trainer.algorithm.estimate(trainer.collector.collect(SAMPLE))
    parts = list(trainer.algorithm.minibatches(batch, 64, 1))
    assert [len(part.actions) for part in parts] == [64, 1]
    rows = [np.column_stack(part) for part in parts]
    np.testing.assert_array_equal(np.unique(np.vstack(rows), axis=0), np.unique(np.column_stack(batch), axis=0))
