"""Episodes to watch, and tables beside the optimum."""

import math

import gymnasium
import pytest

import pgengine
from pgengine import episodes
from pgengine.analysis.table import compare
from pgengine.episodes import PlayRequest, play
from pgengine.errors import InvalidInput
from pgengine.objective import Objective


def trained(environment, **hyperparameters):
    small = {"n_envs": 1, "n_steps": 16, "batch_size": 16, "n_epochs": 1} | hyperparameters
    return pgengine.train(environment, "ppo", hyperparameters=small, total_steps=16, n_eval_episodes=1, seed=0)


@pytest.mark.parametrize(
    ("environment", "hyperparameters"),
    [("CartPole-v1", {}), ("Pendulum-v1", {"n_stack": 2}), ("Taxi-v4", {"action_masking": True})],
)
def test_the_steps_are_those_of_the_environment_and_the_policy(environment, hyperparameters):
    policy = trained(environment, **hyperparameters).policy
    episode = play(policy, PlayRequest(environment=environment, seed=5, deterministic=True, max_steps=30, render=False))
    env, act = gymnasium.make(environment), policy.episode()
    observation, info = env.reset(seed=5)
    for step in episode.steps:
        action = act(observation, deterministic=True, action_mask=info.get("action_mask"))
        assert (step.observation, step.action) == (pytest.approx(observation), pytest.approx(action))
        observation, reward, terminated, _, info = env.step(action)
        assert step.reward == reward
    assert episode.ended == ("terminated" if terminated else "max_steps")
    assert terminated or len(episode.steps) == 30


def test_frames_stay_few_and_even_and_time_is_bounded(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(episodes, "_MOST_FRAMES", 5)
    policy, request = trained("MountainCar-v0").policy, PlayRequest(environment="MountainCar-v0", max_steps=15)
    assert [frame.step for frame in play(policy, request).frames] == [0, 4, 8, 12, 15]
    hurried = play(policy, request, seconds=0)
    assert (hurried.ended, len(hurried.steps)) == ("time_limit", 1)
    with pytest.raises(InvalidInput, match="other spaces"):
        play(policy, PlayRequest(environment="CartPole-v1"))


def test_the_corridor_has_steps_and_a_table_but_no_pictures():
    result = trained("pgengine/ShortCorridor-v0")
    request = PlayRequest(environment=result.spec.environment, seed=1, deterministic=False)
    episode = play(result.policy, request)
    assert (episode.frames, episode.no_frames_reason) == ([], "this environment draws no pictures")
    assert (episode.ended, episode.total_reward) == ("terminated", -len(episode.steps))
    assert play(result.policy, request) == episode

    table = compare(result.policy, result.spec.environment, Objective("discounted", 1))
    right = table.rows[0].probabilities[1]
    assert table.value == pytest.approx(-2 * (2 - right) / (right * (1 - right)), rel=1e-5)
    assert table.optimal_value == pytest.approx(-6 - 4 * math.sqrt(2), rel=1e-5)
    assert table.rows[0].optimal[1] == pytest.approx(2 - math.sqrt(2), abs=1e-4)


def test_a_table_has_no_best_action_for_a_hole_or_the_goal():
    result = trained("FrozenLake-v1")
    table = compare(result.policy, result.spec.environment, Objective("discounted", 0.99))
    assert [row.observation for row in table.rows if row.optimal is None] == [5, 7, 11, 12, 15]
    assert sum(row.visits for row in table.rows) == pytest.approx(1)
