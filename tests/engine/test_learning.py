"""Every algorithm, on problems whose answer is known."""

import re
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from pgengine.algorithms import ALGORITHMS
from pgengine.distribution import softmax
from pgengine.errors import Diverged, InvalidInput
from pgengine.policy import Policy
from pgengine.query import Query, answer
from pgengine.trainer import Trainer
from tests.engine.probes import QUICK, UNIT, finish, fits, fitting, probe, quick_spec, trained

SETTLING = {"type": "linear", "start": 0.01, "end": 0.0}


def served(trainer, **query):
    return answer(Policy.from_bytes(trainer.snapshot().to_bytes()), Query(**query))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_algorithm_has_a_test_against_its_papers_update(algorithm):
    names = re.findall(r"def test_(\w+)", "".join(map(Path.read_text, Path(__file__).parents[1].rglob("test_*.py"))))
    assert any(algorithm.removesuffix("_baseline") in name for name in names)


def value_at_the_start(learner):
    if hasattr(learner, "critics") and not isinstance(learner.critics, dict):
        q = next(iter(learner.critics.networks.values())).predict(np.float32([[1, 0]]))
        return softmax(q)[0] @ learner.atoms if hasattr(learner, "atoms") else q
    return learner.critic.predict(np.float32([[1]])).mean()


@pytest.mark.parametrize(
    "algorithm", [name for name in QUICK if name not in ("reinforce", "rloo", "grpo", "finite_difference", "maddpg")]
)
@pytest.mark.parametrize("ending", ["truncated", "terminated"])
def test_the_critic_bootstraps_through_a_time_limit_but_not_a_termination(algorithm, ending):
    actions, fields = (
        UNIT if fits(algorithm, UNIT) else spaces.Discrete(2),
        ALGORITHMS[algorithm].Hyperparameters.model_fields,
    )
    environment = (
        probe(lambda *_: 1.0, actions, length=None, limit=5)
        if ending == "truncated"
        else probe(lambda *_: 1.0, actions)
    )
    settings = {"gamma": 0.9, "norm_reward": False, "norm_obs": False, "learning_rate": SETTLING | {"start": 0.03}}
    settings |= {name: value for name, value in {"ent_coef": 0.0, "v_min": 0, "v_max": 20}.items() if name in fields}
    if "critic_learning_rate" in fields:
        settings |= {
            "critic_learning_rate": SETTLING | {"start": 0.2 if algorithm == "off_pac" else 0.1},
            "n_envs": 1,
            "learning_rate": 0,
        }
    if algorithm == "acktr":
        settings |= {"learning_rate": 0.5}
    value = value_at_the_start(
        trained(environment, algorithm, 3000 if "tau" in QUICK[algorithm] else 6000, **settings).algorithm
    )
    assert value.item() == pytest.approx(1 / (1 - 0.9) if ending == "truncated" else 1, rel=0.02)


def settled(environment, algorithm, **settings):
    """Trained with a step size that ends at 0, so that the last policy is not one of its noise."""
    start, steps = {"acktr": 0.25, "dpg": 0.002}.get(algorithm, 0.01), 3000 if "tau" in QUICK[algorithm] else 6000
    steps = 24_000 if algorithm == "dpg" else steps  # it learns from each step only once
    return trained(environment, algorithm, steps, learning_rate=SETTLING | {"start": start}, **settings)


@fitting(spaces.Discrete(2))
def test_discrete_spaces_keep_their_start(algorithm):
    space = spaces.Discrete(2, start=10)
    environment = probe(lambda seen, action: float(seen != action), space, space, lambda rng: rng.integers(10, 12))
    trainer = trained(environment, algorithm, 2000)
    assert served(trainer, observations=[10, 11])["actions"] == [11, 10]
    assert trainer.snapshot().act(10) == 11
    with pytest.raises(InvalidInput, match="from 10 to 11, got 0"):
        served(trainer, observation=0)


@fitting(UNIT)
def test_actions_are_found_and_served_in_the_environments_units(algorithm):
    dtype = np.float64
    space = spaces.Box(np.array([0, -10], dtype), np.array([1, -2], dtype), dtype=dtype)
    environment = probe(lambda _, action: -(((action - [0.2, -8]) / [1, 8]) ** 2).sum(), space)
    trainer = settled(environment, algorithm)
    assert (abs(np.subtract(served(trainer, observation=[1])["action"], [0.2, -8])) < [0.05, 0.4]).all()


@fitting(UNIT)
@pytest.mark.parametrize(("centre", "spread", "pay"), [(1000, 50, 1e6), (1e3, 1e-6, 1e-6)])
def test_the_scale_of_observations_and_rewards_does_not_matter(algorithm, centre, spread, pay):
    environment = probe(
        lambda seen, action: -pay * (action[0] - (seen[0] - centre) / spread / 2) ** 2,
        observations=spaces.Box(-np.inf, np.inf, (1,), np.float64),
        observe=lambda rng: centre + spread * rng.uniform(-1, 1, 1),
    )
    policy = Policy.from_bytes(settled(environment, algorithm).snapshot().to_bytes())
    query = Query(observations=[[centre - 0.8 * spread], [centre + 0.8 * spread]])
    first = answer(policy, query)
    assert np.ravel(first["actions"]) == pytest.approx([-0.4, 0.4], abs=0.1)
    answer(policy, Query(observations=[[centre + 100 * spread]] * 1000))
    assert answer(policy, query) == first  # serving does not move the normaliser


@fitting(UNIT)
@pytest.mark.parametrize("low", [-np.inf, 0.0, -np.finfo(np.float32).max])
def test_unbounded_actions_train_or_are_refused(algorithm, low):
    environment = probe(lambda _, action: -abs(action[0] - 3), spaces.Box(low, np.inf, (1,)))
    if algorithm == "sac":
        with pytest.raises(InvalidInput, match=r"algorithm: .* actions with finite bounds.*would work: .*ppo"):
            quick_spec(environment, algorithm)
    else:
        trainer = settled(environment, algorithm)
        assert served(trainer, observation=[1])["action"] == pytest.approx([3], abs=0.2)


@fitting(UNIT)
def test_served_actions_stay_inside_their_bounds(algorithm):
    space = spaces.Box(np.float32([0.1, -3, 5]), np.float32([0.3, -2.9, 5]))
    trainer = trained(probe(lambda _, action: float(action[0] - action[1]), space), algorithm, 1000)
    reply = served(trainer, observations=[[1]] * 2000, deterministic=False, seed=0)
    assert ((space.low <= reply["actions"]) & (reply["actions"] <= space.high)).all()
    assert np.isfinite(reply["log_probs"]).all()


@fitting(spaces.Tuple([UNIT, spaces.Discrete(2)]))
def test_mixed_spaces_train_and_serve_whatever_the_key_order(algorithm):
    observations = spaces.Dict(noise=spaces.MultiBinary(2), cue=spaces.Discrete(2))
    actions = spaces.Tuple([spaces.Box(0, 4, ()), spaces.MultiDiscrete([2, 3], start=[5, -1])])
    environment = probe(
        lambda seen, action: (action[1][0] == 5 + seen["cue"]) + 0.5 * (action[1][1] == -1) - abs(action[0] - 3) / 2,
        actions,
        observations,
        lambda rng: {"cue": rng.integers(2), "noise": rng.integers(2, size=2)},
    )
    trainer = settled(environment, algorithm)
    first, second = served(trainer, observations=[{"cue": 1, "noise": [0, 1]}, {"noise": [0, 1], "cue": 1}])["actions"]
    assert first == second == (pytest.approx(3, abs=0.3), [6, -1])


@pytest.mark.parametrize("algorithm", ["ppo", "trpo"])
def test_a_minibatch_of_one_makes_no_nan(algorithm, where):
    points = finish(Trainer(quick_spec("CartPole-v1", algorithm, n_envs=1, n_steps=65, batch_size=64, **where)))
    assert all(point.value is not None for point in points)


def test_an_undefined_metric_is_none():
    points = finish(Trainer(quick_spec(probe(lambda *_: 0.0), "ppo")))
    assert {point.value for point in points if point.name == "train/explained_variance"} == {None}


@fitting(UNIT)
@pytest.mark.parametrize("quantity", ["reward", "observation"])
def test_nan_from_the_environment_ends_the_run_with_its_name_and_step(algorithm, quantity):
    calls = iter(range(10**6))

    def value(name):
        return np.nan if name == quantity and next(calls) > 150 else 0.5

    environment = probe(lambda *_: value("reward"), observe=lambda rng: np.float32([value("observation")]), length=None)
    with pytest.raises(Diverged, match=f"the {quantity} became NaN or infinite at step") as failure:
        trained(environment, algorithm, 1000)
    assert 120 <= failure.value.step <= 192


@fitting(UNIT, but=["finite_difference", "acktr"])  # their steps stay finite
def test_a_wild_learning_rate_ends_the_run_and_no_broken_policy_gets_out(algorithm, where):
    wild = {"learning_rate": 1e12, "optimizer": "sgd", "max_grad_norm": None}
    trainer = Trainer(quick_spec("Pendulum-v1", algorithm, 5000, **wild, **where))

    def run():
        while not trainer.done:
            trainer.advance(0)
            Policy.from_bytes(trainer.snapshot().to_bytes())

    with pytest.raises(Diverged) as failure:
        run()
    assert failure.value.step == trainer.steps > 0
