"""Every algorithm, on problems whose answer is known."""

import numpy as np
import pytest
from gymnasium import spaces

from pgengine.algorithms import ALGORITHMS
from pgengine.errors import Diverged, InvalidInput
from pgengine.policy import Policy
from pgengine.query import Query, answer
from pgengine.trainer import Trainer
from tests.engine.probes import QUICK, UNIT, finish, fitting, probe, quick_spec, trained

SETTLING = {"type": "linear", "start": 0.01, "end": 0.0}


def served(trainer, **query):
    return answer(Policy.from_bytes(trainer.snapshot().to_bytes()), Query(**query))


def test_every_algorithm_is_put_through_these_tests():
    assert QUICK.keys() == {name for name, algorithm in ALGORITHMS.items() if not algorithm.imitates}


@pytest.mark.parametrize("algorithm", [name for name in QUICK if name not in ("reinforce", "finite_difference")])
@pytest.mark.parametrize("ending", ["truncated", "terminated"])
def test_the_critic_bootstraps_through_a_time_limit_but_not_a_termination(algorithm, ending):
    environment = probe(lambda *_: 1.0, length=None, limit=5) if ending == "truncated" else probe(lambda *_: 1.0)
    extra = {"ent_coef": 0.0} if algorithm == "sac" else {}
    if "critic_learning_rate" in QUICK[algorithm]:
        extra = {"critic_learning_rate": SETTLING | {"start": 0.1}, "n_envs": 2}
    settings = {"gamma": 0.9, "norm_reward": False, "norm_obs": False, "learning_rate": SETTLING | {"start": 0.03}}
    learner = trained(environment, algorithm, 6000, **settings, **extra).algorithm
    if algorithm == "sac":
        value = learner.critics.networks["first_critic"].predict(np.float32([[1, 0]]))
    else:
        value = learner.critic.predict(np.float32([[1]]))
    assert value.item() == pytest.approx(1 / (1 - 0.9) if ending == "truncated" else 1, rel=0.02)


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
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_actions_are_found_and_served_in_the_environments_units(algorithm, dtype):
    space = spaces.Box(np.array([0, -10], dtype), np.array([1, -2], dtype), dtype=dtype)
    environment = probe(lambda _, action: -(((action - [0.2, -8]) / [1, 8]) ** 2).sum(), space)
    trainer = trained(environment, algorithm, 6000, learning_rate=SETTLING)
    assert (abs(np.subtract(served(trainer, observation=[1])["action"], [0.2, -8])) < [0.05, 0.4]).all()


@fitting(UNIT)
@pytest.mark.parametrize(("centre", "spread", "pay"), [(1000, 50, 1), (0, 1e-6, 1e-6), (1e9, 1, 1e6)])
def test_the_scale_of_observations_and_rewards_does_not_matter(algorithm, centre, spread, pay):
    environment = probe(
        lambda seen, action: -pay * (action[0] - (seen[0] - centre) / spread / 2) ** 2,
        observations=spaces.Box(-np.inf, np.inf, (1,), np.float64),
        observe=lambda rng: centre + spread * rng.uniform(-1, 1, 1),
    )
    policy = Policy.from_bytes(trained(environment, algorithm, 6000, learning_rate=SETTLING).snapshot().to_bytes())
    query = Query(observations=[[centre - 0.8 * spread], [centre + 0.8 * spread]])
    first = answer(policy, query)
    assert np.ravel(first["actions"]) == pytest.approx([-0.4, 0.4], abs=0.1)
    answer(policy, Query(observations=[[centre + 100 * spread]] * 1000))
    assert answer(policy, query) == first  # serving does not move the normaliser


@pytest.mark.parametrize("algorithm", QUICK)
@pytest.mark.parametrize("low", [-np.inf, 0.0, -np.finfo(np.float32).max])
def test_unbounded_actions_train_or_are_refused(algorithm, low):
    environment = probe(lambda _, action: -abs(action[0] - 3), spaces.Box(low, np.inf, (1,)))
    if algorithm == "sac":
        with pytest.raises(InvalidInput, match=r"algorithm: sac needs actions with finite bounds.*would work: .*ppo"):
            quick_spec(environment, algorithm)
    else:
        trainer = trained(environment, algorithm, 6000, learning_rate=SETTLING)
        assert served(trainer, observation=[1])["action"] == pytest.approx([3], abs=0.2)


@fitting(UNIT)
def test_served_actions_stay_inside_their_bounds(algorithm):
    space = spaces.Box(np.float32([0.1, -3, 5]), np.float32([0.3, -2.9, 5]))
    trainer = trained(probe(lambda _, action: float(action[0] - action[1]), space), algorithm, 1000)
    reply = served(trainer, observations=[[1]] * 2000, deterministic=False, seed=0)
    assert ((space.low <= reply["actions"]) & (reply["actions"] <= space.high)).all()
    assert np.isfinite(reply["log_probs"]).all()


@fitting(spaces.Discrete(2))
def test_mixed_spaces_train_and_serve_whatever_the_key_order(algorithm):
    observations = spaces.Dict(noise=spaces.MultiBinary(2), cue=spaces.Discrete(2))
    actions = spaces.Tuple([spaces.Box(0, 4, ()), spaces.MultiDiscrete([2, 3], start=[5, -1])])
    environment = probe(
        lambda seen, action: (action[1][0] == 5 + seen["cue"]) + 0.5 * (action[1][1] == -1) - abs(action[0] - 3) / 2,
        actions,
        observations,
        lambda rng: {"cue": rng.integers(2), "noise": rng.integers(2, size=2)},
    )
    trainer = trained(environment, algorithm, 4000, learning_rate=SETTLING)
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


@pytest.mark.parametrize("algorithm", [name for name in QUICK if name != "finite_difference"])  # it stays finite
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
