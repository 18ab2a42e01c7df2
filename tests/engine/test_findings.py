"""Each finding on a run that shows it, and none on runs that are well."""

import pytest

import pgengine
from pgengine.findings import of_training


def codes(environment, algorithm, **fields):
    result = pgengine.train(environment, algorithm, seed=0, **fields)
    values = {name: [point.value for point in curve] for name, curve in result.curves.items()}
    found = of_training(result.spec.model_dump(mode="json"), result.spec.total_steps, values)
    return {finding.code: finding.severity for finding in found}


@pytest.mark.parametrize(
    ("environment", "algorithm", "expected"),
    [
        ("CartPole-v1", "a2c", set()),
        ("CartPole-v1", "actor_critic", set()),  # once it is solved, its critic has nothing to explain
        ("pgengine/AccessControl-v0", "ppo", set()),  # its entropy and its updates dwindle, as they should
        ("pgengine/LQR-v0", "finite_difference", set()),  # all its progress is within the first point
        ("pgengine/ShortCorridor-v0", "reinforce_baseline", {"sampled_beats_greedy"}),
    ],
)
def test_a_preset_raises_no_alarm(environment, algorithm, expected):
    assert codes(environment, algorithm) == dict.fromkeys(expected, "info")


@pytest.mark.parametrize(
    ("environment", "learning_rate", "expected"),
    [
        ("CartPole-v1", 1.0, {"kl_too_high", "entropy_collapsed"}),
        ("CartPole-v1", 1e-7, {"updates_too_small", "critic_explains_nothing", "not_learning"}),
        ("MountainCar-v0", 1e-7, {"no_reward_signal"}),
    ],
)
def test_a_bad_learning_rate_is_named(environment, learning_rate, expected):
    hyperparameters = {"learning_rate": learning_rate, "n_envs": 4, "n_steps": 128, "n_epochs": 4}
    assert expected <= codes(environment, "ppo", hyperparameters=hyperparameters, total_steps=20_000).keys()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"rollout/ep_rew_mean": [*range(20, 500, 20), *[90, 110] * 10]}, ["return_fell"]),
        ({"rollout/ep_rew_mean": [*range(20, 500, 20), *[440, 460] * 10]}, []),
        ({"rollout/ep_rew_mean": [-9, -8] * 10, "train/std": [1, *[0.01] * 19]}, ["entropy_collapsed", "not_learning"]),
        ({"eval/score": [1, 2, 3, 4, 5, 6]}, ["still_improving"]),
        ({"eval/score": [1, 5, 5.9, 5.98, 5.99, 6]}, []),
        ({"rollout/ep_rew_mean": [None] * 20, "train/approx_kl": [None] * 20}, []),
        ({}, []),
    ],
)
def test_what_curves_show(values, expected):
    assert [finding.code for finding in of_training({"total_steps": 1}, 1, values)] == expected


def test_the_largest_numbers_raise_no_error():
    found = of_training({"total_steps": 1}, 1, {"rollout/ep_rew_mean": [1.7e308, -1.7e308, 1.7e308] * 9})
    assert {finding.code for finding in found} <= {"not_learning"}
