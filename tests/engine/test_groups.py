"""RLOO and GRPO in ordinary environments. tests/text holds them to their papers' losses."""

import numpy as np
import pytest

from pgengine.trainer import Trainer
from tests.engine.probes import quick_spec


@pytest.mark.parametrize("algorithm", ["rloo", "grpo"])
def test_each_step_has_its_episodes_advantage_over_the_rest_of_its_group(algorithm):
    trainer = Trainer(quick_spec("CartPole-v1", algorithm, n_envs=2, group_size=3, norm_reward=False))
    rollout = trainer.algorithm.collect(trainer.collector)
    lengths = np.diff(rollout.terminated.nonzero()[0], prepend=-1)
    returns = lengths.reshape(2, 3)
    expected = {
        "rloo": returns - (returns.sum(1, keepdims=True) - returns) / 2,
        "grpo": (returns - returns.mean(1, keepdims=True)) / returns.std(1, ddof=1, keepdims=True),
    }
    advantages = trainer.algorithm.estimate(rollout).advantages
    np.testing.assert_allclose(advantages, expected[algorithm].ravel().repeat(lengths), atol=1e-5)


@pytest.mark.parametrize("algorithm", ["rloo", "grpo"])
def test_for_the_start_value_every_step_has_its_episodes_discounted_return_and_no_further_discount(algorithm):
    trainer = Trainer(quick_spec("CartPole-v1", algorithm, objective="start_value", gamma=0.9))
    batch = trainer.algorithm.estimate(trainer.algorithm.collect(trainer.collector))
    assert batch.advantages.any()
    assert (trainer.algorithm.weigh(batch, batch.advantages) == batch.advantages).all()
