import itertools

import numpy as np
import pytest
from gymnasium import spaces

from pgengine.envs import adapter
from pgengine.errors import InvalidFile
from pgengine.policy import Policy
from pgengine.seeding import Purpose
from pgengine.trainer import Trainer
from tests.engine.answers import GAME, GRIDWORLD, QUEUE
from tests.engine.probes import QUICK, UNIT, finish, fits, probe, quick_spec, trained, usual
from tests.engine.reference import assert_close

every_algorithm = pytest.mark.parametrize("algorithm", QUICK)
PENDULUM = {"id": "Pendulum-v1", "max_episode_steps": 30}
DECAY = {"type": "linear", "start": 0.003, "end": 0.001}


@pytest.fixture
def environment(algorithm):
    return usual(algorithm)


@every_algorithm
def test_a_seed_decides_everything(algorithm, environment, where):
    first, again, other = (
        Trainer(quick_spec(environment, algorithm, job={"seed": seed}, **where)) for seed in (5, 5, 6)
    )
    assert finish(first) == finish(again) != finish(other)
    assert first.state() == again.state()


@every_algorithm
@pytest.mark.parametrize("compiled", [True, False])
def test_a_run_taken_up_again_and_again_is_the_undisturbed_one(algorithm, environment, compiled, where):
    noisy = probe(
        lambda seen, action: float(seen[0] * np.sum(action)),
        UNIT if fits(algorithm, UNIT) else spaces.Discrete(2),
        observe=lambda rng: rng.random(1, np.float32),
        length=7,
    )
    small_ring = {"buffer_size": 100, "train_freq": 8} if "tau" in QUICK[algorithm] else {}
    spec = quick_spec(
        environment if compiled or algorithm == "maddpg" else noisy,
        algorithm,
        256,
        {"eval_freq": 100},
        learning_rate=DECAY,
        **small_ring,
        **where,
    )
    assert_resumes_exactly(spec)


@pytest.mark.parametrize(
    ("environment", "algorithm", "settings"),
    [
        (GRIDWORLD, "reinforce", {"update": "step", "baseline": "mean", "objective": "start_value"}),
        (GRIDWORLD, "actor_critic", {"update": "step", "critic": "compatible"}),
        (PENDULUM, "actor_critic", {"update": "step", "critic": "q"}),
        (QUEUE, "actor_critic", {}),
        (GAME, "reinforce", {}),
        (GRIDWORLD, "finite_difference", {"difference": "forward", "deterministic": False}),
    ],
)
def test_traces_rates_and_averages_are_taken_up_again(environment, algorithm, settings):
    assert_resumes_exactly(quick_spec(environment, algorithm, 128, {"eval_freq": 50}, **settings))


def assert_resumes_exactly(spec):
    whole, broken, points = Trainer(spec), Trainer(spec), []
    while not broken.done:
        points += broken.advance(0).points
        broken = Trainer(spec, broken.state())
    assert [point for point in points if point.name != "time/fps"] == finish(whole)
    assert broken.state() == whole.state()
    assert broken.reproducible


@every_algorithm
def test_logging_and_evaluation_do_not_disturb_training(algorithm, environment):
    quiet = trained(environment, algorithm, job={"log_freq": 10**6})
    busy = trained(environment, algorithm, job={"log_freq": 1, "eval_freq": 50, "n_eval_episodes": 3})
    assert quiet.snapshot().to_bytes() == busy.snapshot().to_bytes()


@every_algorithm
def test_a_checkpoint_moves_between_backends(algorithm, environment, where):
    state = trained(environment, algorithm, 128).state()
    stayed, moved = (Trainer(quick_spec(environment, algorithm, **place), state) for place in ({}, where))
    assert moved.state() == state
    stayed.advance(0), moved.advance(0)
    assert_close(moved.snapshot().weights.state_dict(), stayed.snapshot().weights.state_dict(), 2e-3)


def test_more_steps_do_not_stretch_a_schedule():
    first = trained(PENDULUM, "ppo", 128, learning_rate=DECAY)
    longer = Trainer(first.spec.model_copy(update={"total_steps": 256}), first.state())
    assert [(p.step, p.value) for p in finish(longer) if p.name == "train/learning_rate"] == [
        (192, 0.001),
        (256, 0.001),
    ]
    rates = [p.value for p in finish(Trainer(first.spec)) if p.name == "train/learning_rate"]
    assert rates == pytest.approx([0.002, 0.001])


def test_the_replay_buffer_is_saved_only_as_far_as_it_is_filled():
    trainer = trained(PENDULUM, "sac", 200)
    assert len(trainer.state()) < 100_000
    resumed = Trainer(trainer.spec, trainer.state()).algorithm.replay
    assert len(resumed) == 200
    np.testing.assert_array_equal(resumed.table[:201], trainer.algorithm.replay.table[:201])


@pytest.mark.parametrize("cause", ["observation", "reward", "length"])
def test_an_episode_that_cannot_be_replayed_restarts_and_the_run_says_so(cause, monkeypatch):
    clock = itertools.count()
    environment = probe(
        lambda *_: float(next(clock)) if cause == "reward" else 1.0,
        observe=lambda rng: np.float32([next(clock) / 1e4 if cause == "observation" else 0]),
        length=50,
    )
    if cause == "length":
        monkeypatch.setattr(adapter, "MAX_REPLAY_STEPS", 10)
    first = trained(environment, "ppo", 64)
    resumed = Trainer(first.spec.model_copy(update={"total_steps": 256}), first.state())
    assert {point.value for point in finish(resumed) if point.name == "rollout/ep_len_mean"} == {50}
    assert first.reproducible
    assert not Trainer(resumed.spec, resumed.state()).reproducible


def test_another_runs_state_is_refused():
    state = trained(PENDULUM, "ppo", 64).state()
    for other in (
        quick_spec(PENDULUM, "a2c"),
        quick_spec(PENDULUM, "ppo", net_arch=[17]),
        quick_spec("CartPole-v1", "ppo"),
    ):
        with pytest.raises(InvalidFile, match="other settings"):
            Trainer(other, state)


@every_algorithm
def test_the_saved_policy_is_the_one_that_was_evaluated(algorithm, environment, where):
    trainer, best = Trainer(quick_spec(environment, algorithm, job={"eval_freq": 64}, **where)), -np.inf
    while not trainer.done:
        if checkpoint := trainer.advance().checkpoint:
            policy, scores = (
                Policy.from_bytes(checkpoint.policy.to_bytes()),
                (checkpoint.greedy.score, checkpoint.sampled.score),
            )
            assert trainer.evaluator.evaluate(policy, policy.info.deterministic, 0, Purpose.SELECTION).score == max(
                scores
            )
            assert bool(checkpoint.confirmed) == (max(scores) >= best)
            if checkpoint.confirmed and fits(algorithm, UNIT):
                assert checkpoint.confirmed.score not in scores  # it played other episodes
            best = max(best, *scores)
    assert best > -np.inf
