"""The solvers against closed forms and enumeration, and trained policies against the solvers."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgengine
from pgengine.analysis import exact
from pgengine.envs.finite import FiniteMDP
from pgengine.query import Query, answer
from tests.engine.answers import (
    CORRIDOR,
    DOUBLE_INTEGRATOR,
    FINITE,
    GAME,
    GAMMA_FACTOR,
    GRIDWORLD,
    LQR,
    QUEUE,
    SCALAR,
    SKEWED_GAME,
    as_served,
    gain_of,
    mdp_of,
    riccati_gain,
)

LAST_CHECKPOINT = {"eval_freq": 10**9}


def average_reward(mdp, policy):
    """The long-run reward per step, with a new episode after each that ends."""
    solution = exact.solve(mdp, policy, 1.0, None)
    return solution.value / float(solution.visits.sum())


def default_answers(policy):
    """How often each action comes back from queries that do not say whether to sample."""
    actions = answer(policy, Query(observations=[0] * 20_000, seed=0))["actions"]
    return np.bincount(actions, minlength=policy.distribution.logits) / len(actions)


@pytest.mark.parametrize("p", [0.05, 0.5, 0.95])
@pytest.mark.parametrize("horizon", [None, 2000])
def test_the_corridors_value_and_slope_are_the_closed_forms(p, horizon):
    solution = exact.solve(mdp_of(CORRIDOR), np.array([[1 - p, p]]), 1.0, horizon)
    assert solution.value == pytest.approx(-2 * (2 - p) / (p * (1 - p)), rel=1e-6)
    slope = p * (1 - p) * (solution.gradient[0, 1] - solution.gradient[0, 0])
    assert slope == pytest.approx(2 * (p * p - 4 * p + 2) / (p * (1 - p)), rel=1e-6)


def test_the_best_aliased_policies_are_stochastic():
    assert exact.optimum(mdp_of(CORRIDOR), 1.0)[0, 1] == pytest.approx(2 - 2**0.5, abs=1e-7)
    assert max(exact.solve(mdp_of(CORRIDOR), row[None], 1.0, 1000).value for row in np.eye(2)) == -1000
    grid = mdp_of(GRIDWORLD)
    best = exact.optimum(grid, 1.0)
    assert best[1] == pytest.approx([0.5, 0.5, 0], abs=1e-6)
    assert exact.solve(grid, best, 1.0, 100).value == pytest.approx(-3.8)
    fixed = (np.eye(3)[list(actions)] for actions in itertools.product(range(3), repeat=4))
    assert max(exact.solve(grid, policy, 1.0, 100).value for policy in fixed) == pytest.approx(-41.2)


@pytest.mark.parametrize(
    ("name", "gamma", "horizon", "published"),
    [("FrozenLake-v1", 0.99, 100, 0.740165), ("CliffWalking-v1", 1.0, None, -13), ("Taxi-v4", 1.0, 200, 7.93)],
)
def test_the_optima_of_toy_text(name, gamma, horizon, published):
    mdp = mdp_of(name)
    assert exact.solve(mdp, exact.optimum(mdp, gamma), 1.0, horizon).value == pytest.approx(published, abs=5e-7)


def test_the_optima_of_continuing_tasks():
    assert average_reward(mdp_of(QUEUE), exact.optimum(mdp_of(QUEUE), 1.0)) == pytest.approx(2.747642, abs=5e-7)
    home, (stay, tour) = mdp_of(FINITE), (np.tile(row, (10, 1)) for row in np.eye(2))
    assert [exact.solve(home, policy, 0.9, None).value for policy in (stay, tour)] == pytest.approx(
        [10, 15 * 0.9**9 / (1 - 0.9**10)]
    )
    assert [average_reward(home, policy) for policy in (stay, tour)] == pytest.approx([1, 1.5])
    assert [exact.optimum(home, gamma)[0].argmax() for gamma in (0.9, 1.0)] == [0, 1]


@given(seed=st.integers(0, 999), gamma=st.sampled_from([0.5, 0.95]), horizon=st.sampled_from([1, 7, None]))
def test_the_exact_gradient_is_the_slope_of_the_exact_value(seed, gamma, horizon):
    rng = np.random.default_rng(seed)
    start, terminal = np.append(rng.dirichlet(np.ones(4)), 0), np.arange(5) == 4
    mdp = FiniteMDP(
        rng.dirichlet(np.ones(5), (5, 3)), rng.normal(size=(5, 3)), start, terminal, np.array([0, 1, 1, 2, 0])
    )
    policy, direction = rng.dirichlet(np.ones(3), 3), rng.normal(size=(3, 3))
    up, down = (exact.solve(mdp, policy + step * direction, gamma, horizon).value for step in (1e-6, -1e-6))
    assert (exact.solve(mdp, policy, gamma, horizon).gradient * direction).sum() == pytest.approx(
        (up - down) / 2e-6, abs=1e-6
    )


@pytest.mark.parametrize("algorithm", ["reinforce", "reinforce_baseline"])
def test_the_corridor_is_learnt_from_a_bad_start_and_served_sampled(algorithm):
    result = pgengine.train(CORRIDOR, algorithm, seed=0, hyperparameters={"logits_init": np.log([0.95, 0.05]).tolist()})
    assert result.curves["rollout/ep_rew_mean"][0].value < -12
    assert 0.54 <= exact.table(result.policy)[0, 1] <= 0.63
    assert default_answers(result.policy)[1] == pytest.approx(2 - 2**0.5, abs=0.05)


def test_one_step_actor_critic_rightly_fails_in_the_corridor():
    """Its critic sees one state, so the only step that looks good is the last, which is always to the right."""
    settings = {"critic_target": "td0", "net_arch": "tabular", "gamma": 1, "learning_rate": 0.02, "norm_reward": False}
    result = pgengine.train(CORRIDOR, "actor_critic", seed=0, hyperparameters=settings, **LAST_CHECKPOINT)
    assert exact.table(result.policy)[0, 1] > 0.8


@pytest.mark.parametrize("algorithm", ["reinforce", "reinforce_baseline"])
def test_the_aliased_gridworld_is_learnt(algorithm):
    served, grid = as_served(pgengine.train(GRIDWORLD, algorithm, seed=0).policy), mdp_of(GRIDWORLD)
    best = exact.optimum(grid, 1.0)
    assert served[1] == pytest.approx(best[1], abs=0.05)
    assert exact.solve(grid, served, 1.0, 100).value == pytest.approx(exact.solve(grid, best, 1.0, 100).value, rel=0.02)


@pytest.mark.parametrize("algorithm", ["reinforce", "actor_critic"])
@pytest.mark.parametrize(
    "game", [{"id": GAME, "kwargs": {"payoffs": [[0, -1, 1], [1, 0, -1], [-1, 1, 0]]}}, SKEWED_GAME]
)
def test_the_averaged_policy_finds_the_equilibrium(algorithm, game):
    # The mix against which every column pays the same.
    equilibrium = np.linalg.lstsq(np.vstack([np.transpose(game["kwargs"]["payoffs"]), np.ones(3)]), [0, 0, 0, 1])[0]
    assert default_answers(pgengine.train(game, algorithm, seed=0).policy) == pytest.approx(equilibrium, abs=0.05)


def test_without_averaging_the_policy_cycles():
    settings = {"policy_averaging": False, "ent_coef": 0}
    policies = [
        pgengine.train(GAME, "reinforce", seed=0, total_steps=steps, hyperparameters=settings, **LAST_CHECKPOINT).policy
        for steps in range(10_000, 60_000, 5000)
    ]
    assert {exact.table(policy)[0].argmax() for policy in policies} == {0, 1, 2}
    assert np.median([exact.table(policy).max() for policy in policies]) > 0.6


@pytest.mark.parametrize("algorithm", ["actor_critic", "a2c", "ppo"])
def test_the_queue_is_learnt_as_a_continuing_task(algorithm):
    result = pgengine.train(QUEUE, algorithm, seed=0)
    rate = average_reward(mdp_of(QUEUE), as_served(result.policy))
    assert rate >= 2.70
    assert (result.evaluation.metric, result.evaluation.cut_off) == ("reward_per_step", 20)
    for estimate in (result.evaluation.score, result.curves["rollout/reward_per_step"][-1].value):
        assert estimate == pytest.approx(rate, rel=0.05)
    assert np.mean([point.value for point in result.curves["train/reward_rate"][-20:]]) == pytest.approx(rate, rel=0.03)


TABLE = {"net_arch": "tabular", "learning_rate": 0.02}
BY_OBJECTIVE = {
    "reinforce": {"n_steps": 40, "n_envs": 4},
    "reinforce_baseline": {"n_steps": 40, "n_envs": 4},
    "actor_critic": {"gae_lambda": 1},
    "a2c": {},
    "ppo": {"n_steps": 128, "n_envs": 4, "n_epochs": 2, "gae_lambda": 1},
    "trpo": {"n_steps": 128, "n_envs": 4, "gae_lambda": 1},
}


def learnt_with(environment, algorithm, objective, gamma, total_steps):
    settings = TABLE | BY_OBJECTIVE[algorithm] | {"objective": objective, "gamma": gamma}
    return pgengine.train(
        environment, algorithm, seed=0, total_steps=total_steps, hyperparameters=settings, **LAST_CHECKPOINT
    )


@pytest.mark.parametrize("algorithm", BY_OBJECTIVE)
def test_the_start_value_stays_home_and_the_averages_tour(algorithm):
    stays, tours, same = (
        learnt_with(FINITE, algorithm, name, 0.9, 400_000)
        for name in ("start_value", "average_reward", "average_value")
    )
    assert exact.table(stays.policy)[0] == pytest.approx([1, 0], abs=0.05)
    assert (stays.evaluation.metric, stays.evaluation.score) == ("discounted_return", pytest.approx(10, rel=0.02))
    assert exact.table(tours.policy)[0] == pytest.approx([0, 1], abs=0.05)
    assert (tours.evaluation.score, tours.evaluation.average_value) == (pytest.approx(1.5, rel=0.02), None)
    assert same.policy.to_bytes() == tours.policy.to_bytes()
    assert same.evaluation.average_value == pytest.approx(tours.evaluation.score / (1 - 0.9))


@pytest.mark.parametrize("algorithm", BY_OBJECTIVE)
@pytest.mark.parametrize(("objective", "choice"), [("start_value", [1, 0]), ("discounted", [0, 1])])
def test_only_the_discount_factor_on_the_step_gives_the_best_start_value(algorithm, objective, choice):
    assert exact.optimum(mdp_of(GAMMA_FACTOR), 0.5)[0] == pytest.approx([1, 0], abs=1e-6)
    assert exact.table(learnt_with(GAMMA_FACTOR, algorithm, objective, 0.5, 60_000).policy)[0] == pytest.approx(
        choice, abs=0.05
    )


@pytest.mark.parametrize(
    ("system", "gamma", "published"),
    [
        (SCALAR, 1, [0.618034]),
        (SCALAR, 0.99, [0.615251]),
        (DOUBLE_INTEGRATOR, 1, [2.585701, 3.443436]),
        (DOUBLE_INTEGRATOR, 0.99, [2.431280, 3.363815]),
    ],
)
def test_finite_differences_find_the_riccati_gain(system, gamma, published):
    assert riccati_gain(system, gamma) == pytest.approx(published, abs=5e-7)
    settings = {"objective": "start_value", "gamma": gamma}
    result = pgengine.train({"id": LQR, "kwargs": system}, "finite_difference", seed=0, hyperparameters=settings)
    assert gain_of(result.policy) == pytest.approx(riccati_gain(system, gamma), rel=0.05)
