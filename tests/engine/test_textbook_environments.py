import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from pgengine.analysis import exact
from pgengine.envs.catalogue import EnvironmentSpec, describe
from pgengine.envs.textbook import TEXTBOOK
from pgengine.errors import InvalidInput
from pgengine.evaluation import Evaluator
from pgengine.objective import Objective
from tests.engine.answers import ARM, BANDIT, CORRIDOR, DOUBLE_INTEGRATOR, FINITE, GAME, GRIDWORLD, LQR, QUEUE, mdp_of
from tests.engine.probes import trained

TWO_STATES = {"transitions": [[[0.5, 0.5]], [[0, 1]]], "rewards": [[1], [0]], "start": [1, 0]}


@pytest.mark.filterwarnings("ignore:.*WARN")  # advice on unbounded spaces
@pytest.mark.parametrize("name", TEXTBOOK)
def test_each_passes_gymnasiums_own_checks(name):
    check_env(gymnasium.make(name).unwrapped, skip_render_check=True)
    assert describe(EnvironmentSpec(id=name)).compiled


def test_plain_gymnasium_makes_them():
    code = "import gymnasium; e = gymnasium.make('pgengine:pgengine/Bandit-v0', means=[3, 5], noise=0); e.reset()\n"
    subprocess.run([sys.executable, "-c", code + "assert e.step(1)[1:3] == (5, True)"], check=True)


def test_an_action_out_of_range_never_reaches_a_kernel():
    env = gymnasium.make(CORRIDOR)
    env.reset()
    with pytest.raises(InvalidInput, match="action: expected a whole number from 0 to 1"):
        env.step(10**6)


@pytest.mark.parametrize(
    "environment", [CORRIDOR, GRIDWORLD, QUEUE, FINITE, {"id": BANDIT, "kwargs": {"means": [[1, 2], [5, 0]]}}]
)
def test_sampled_episodes_have_the_exact_value(environment):
    spec, policy = EnvironmentSpec.model_validate(environment), trained(environment, "ppo", 64).snapshot()
    found = Evaluator(spec, policy.layout, Objective(), 4000, 50).evaluate(policy, False, 0)
    expected = exact.solve(mdp_of(environment), exact.table(policy), 1.0, describe(spec).max_episode_steps or 50).value
    assert found.score == pytest.approx(expected, abs=4 * found.std_return / 4000**0.5)


def test_the_opponent_exploits_any_bias():
    env = gymnasium.make(GAME)
    env.reset(seed=0)
    steps = [env.step(action)[:4] for action in (0, 0, 0, 2, 1)]
    assert steps[1:] == [(0, reward, False, False) for reward in (-1, -1, 1, 0)]  # paper, against the rocks


def test_the_regulator_follows_its_equations_unclipped():
    env, (a, b, q, r) = gymnasium.make(LQR, **DOUBLE_INTEGRATOR), map(np.array, DOUBLE_INTEGRATOR.values())
    (x, _), u = env.reset(seed=0), np.array([1234.5])
    following, reward, *_ = env.step(u)
    assert (following, reward) == (pytest.approx(a @ x + b @ u), pytest.approx(-(x @ q @ x + u @ r @ u)))
    typed = gymnasium.make(LQR, A=a, B=[0.005, 0.1], R=0.1)
    typed.reset(seed=0)
    assert typed.step(u)[1] == reward


def test_every_joint_moves_the_arms_tip_and_steering_it_to_the_target_ends_the_episode():
    env = gymnasium.make(ARM).unwrapped

    def after(actions):
        observation, terminated = env.reset(seed=1)[0], False
        for action in actions:
            observation, _, terminated, _, _ = env.step(action)
        return observation[12:15], observation[15:], terminated

    actions, arrived = [], False
    while not arrived and len(actions) < 60:
        tip, offset, arrived = after(actions)
        jacobian = np.column_stack([(after([*actions, 0.1 * joint])[0] - tip) / 0.1 for joint in np.eye(6)])
        assert np.linalg.norm(jacobian, axis=0).min() > 1e-4
        actions.append((np.linalg.pinv(jacobian) @ offset).clip(-1, 1))
    assert arrived


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        (FINITE, {"rewards": [[1]]}, "transitions: required"),
        (FINITE, TWO_STATES | {"transitions": [[[0.5, 0.4]], [[0, 1]]]}, "transitions.0.0: expected probabilities"),
        (FINITE, TWO_STATES | {"transitions": [[[1.5, -0.5]], [[0, 1]]]}, "transitions.0.0: expected probabilities"),
        (FINITE, TWO_STATES | {"transitions": [[[1]], [[0, 1]]]}, "transitions: its lists are of uneven length"),
        (FINITE, TWO_STATES | {"rewards": [[1, 2], [3, 4]]}, "rewards: expected shape [2, 1], got [2, 2]"),
        (FINITE, TWO_STATES | {"rewards": [[1], [float("nan")]]}, "rewards.1.0: "),
        (FINITE, TWO_STATES | {"start": [0.5, 0.6]}, "start: expected probabilities"),
        (FINITE, TWO_STATES | {"terminal": [2]}, "terminal: expected states from 0 to 1"),
        (FINITE, TWO_STATES | {"terminal": [0]}, "start: an episode cannot start in a terminal state"),
        (FINITE, TWO_STATES | {"observations": [0]}, "observations: expected shape [2]"),
        (FINITE, TWO_STATES | {"observations": []}, "observations: expected shape [2]"),
        (FINITE, TWO_STATES | {"terminals": [1]}, "terminals: unknown field (did you mean 'terminal'?)"),
        (GAME, {"payoffs": [[0, 1], [1]]}, "payoffs: its lists are of uneven length"),
        (LQR, {"A": [[1, 0], [0, 1]]}, "B: expected shape [2, 1], got [1, 1]"),
        (CORRIDOR, {"name": GAME}, "name: unknown field"),
    ],
)
def test_a_badly_stated_problem_is_refused_by_name(name, kwargs, message):
    with pytest.raises(InvalidInput) as refusal:
        describe(EnvironmentSpec(id=name, kwargs=kwargs))
    assert str(refusal.value).startswith(f"environment.kwargs.{message}")


def test_rounded_probabilities_and_empty_terminal_rows_are_taken():
    thirds = {"transitions": [[[0.333] * 3], [[0.333] * 3], [[0] * 3]], "rewards": [[1], [1], [0]], "start": [1, 0, 0]}
    assert exact.solve(
        mdp_of({"id": FINITE, "kwargs": thirds | {"terminal": [2]}}), np.ones((3, 1)), 1, None
    ).value == pytest.approx(3)
