import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from pgengine.envs.catalogue import EnvironmentSpec, describe, environment_ids, make_envs, time_limit
from pgengine.envs.locomotion import ROBOTS
from pgengine.errors import InvalidInput
from pgengine.kernels.distributions import SAMPLE
from pgengine.layout import Layout
from pgengine.trainer import Trainer
from tests.engine.probes import UNIT, Probe, finish, quick_spec, register, trained

CLASSIC = [
    ("CartPole-v0", {}),
    ("CartPole-v1", {}),
    ("CartPole-v1", {"sutton_barto_reward": True}),
    ("Pendulum-v1", {}),
    ("Pendulum-v1", {"g": 4.5}),
    ("Acrobot-v1", {}),
    ("MountainCar-v0", {}),
    ("MountainCar-v0", {"goal_velocity": 0.02}),
    ("MountainCarContinuous-v0", {}),
    ("MountainCarContinuous-v0", {"goal_velocity": 0.02}),
]


def layout_of(spec):
    info = describe(spec)
    return Layout(info.observation_space, info.action_space)


def step(envs, action):
    results = np.empty_like(envs.observations), np.empty(1), np.empty(1, bool), np.empty(1, bool)
    envs.step(np.array(action, float).reshape(1, -1), *results)
    return [result[0] for result in results]


@pytest.mark.parametrize(("name", "kwargs"), CLASSIC)
def test_compiled_environments_are_gymnasiums_step_for_step(name, kwargs):
    spec, theirs, rng = (
        EnvironmentSpec(id=name, kwargs=kwargs),
        gymnasium.make(name, **kwargs),
        np.random.default_rng(0),
    )
    ours, ends = make_envs(spec, 1, time_limit(spec), layout_of(spec)), set()
    ours.reset(0)
    theirs.reset(seed=0)
    theirs.action_space.seed(0)
    for _ in range(8):
        pumping, done = rng.random() < 0.6, False
        while not done:
            theirs.unwrapped.state = ours.states[0].copy()  # chaos would blow rounding up, so compare single steps
            action, forward = theirs.action_space.sample(), ours.states[0, -1] > 0
            if pumping:  # with the motion, to reach the goal, the walls and the speed limits
                discrete = isinstance(theirs.action_space, spaces.Discrete)
                action = (
                    int(forward) * (theirs.action_space.n - 1)
                    if discrete
                    else theirs.action_space.high * (2 * forward - 1)
                )
            observation, reward, terminated, truncated = step(ours, action)
            expected = theirs.step(action)
            np.testing.assert_allclose(observation, expected[0], rtol=2e-7, atol=1e-7)
            assert reward == pytest.approx(expected[1], abs=1e-7)
            assert (terminated, truncated) == expected[2:4]
            done = terminated or truncated
        ends.add(bool(terminated))
        theirs.reset()
    assert (True in ends) == (name != "Pendulum-v1")


@pytest.mark.parametrize("name", sorted({name for name, _ in CLASSIC}))
def test_compiled_episodes_start_as_gymnasiums_do(name):
    ours, theirs = (
        make_envs(EnvironmentSpec(id=name), 4000, 10, layout_of(EnvironmentSpec(id=name))),
        gymnasium.make(name),
    )
    ours.reset(0)
    theirs.reset(seed=0)
    starts, levels = np.array([theirs.reset()[0] for _ in range(4000)]), [0, 0.1, 0.9, 1]
    difference = np.quantile(ours.observations, levels, axis=0) - np.quantile(starts, levels, axis=0)
    assert (abs(difference) <= 0.03 * np.ptp(starts, axis=0)).all()


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_the_fused_rollout_and_the_general_loop_give_the_same_bits(name):
    fused, general = (Trainer(quick_spec(name, "ppo", n_steps=300)).collector for _ in range(2))
    general._step_by_step(SAMPLE)
    np.testing.assert_equal(fused.collect(SAMPLE)._replace(discounts=0), general.rollout._replace(discounts=0))


def test_a_reset_is_never_a_training_sample():
    class Counter(Probe):
        def step(self, action):
            _, *rest = super().step(action)
            return np.float32([self.steps]), *rest

    def make():
        return Counter(spaces.Box(0, 3, (1,)), UNIT, lambda rng: np.float32([0]), lambda *_: 1.0, 3)

    def next_step_vector(num_envs):
        return gymnasium.vector.SyncVectorEnv([make] * num_envs, autoreset_mode="NextStep")

    name = register(make, vector_entry_point=next_step_vector)
    collector = Trainer(quick_spec(name, "ppo", n_envs=1, n_steps=7)).collector
    rollout = collector.collect(SAMPLE)
    assert rollout.observations.ravel().tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert rollout.next_observations.ravel().tolist() == [1, 2, 3, 1, 2, 3, 1]
    assert rollout.rewards.tolist() == [1] * 7
    assert collector.ended[:, 1].tolist() == [3, 3]


@pytest.mark.parametrize(
    ("name", "needs"),
    [(name, "gymnasium") for name in ("Blackjack-v1", "Taxi-v4", "CliffWalking-v1", "FrozenLake8x8-v1")]
    + [("HalfCheetah-v5", "mujoco"), ("Hopper-v5", "mujoco"), ("LunarLander-v3", "Box2D")],
)
def test_other_environments_train_and_resume_exactly(name, needs):
    pytest.importorskip(needs)
    spec = quick_spec({"id": name, "max_episode_steps": 50}, "ppo")
    whole, first = Trainer(spec), Trainer(spec)
    first.advance(0)
    resumed = Trainer(spec, first.state())
    finish(whole), finish(resumed)
    assert resumed.reproducible
    assert resumed.state() == whole.state()


def test_evaluation_cuts_off_an_endless_episode_and_says_so():
    trainer = Trainer(quick_spec("CliffWalking-v1", "ppo", 64, {"eval_max_steps": 7}))
    greedy = trainer.advance().checkpoint.greedy
    assert (greedy.cut_off, greedy.mean_length, greedy.episodes) == (2, 7, 2)
    assert Trainer(quick_spec("Pendulum-v1", "ppo", 64, {"eval_max_steps": 7})).advance().checkpoint.greedy.cut_off == 0


def test_kwargs_reach_the_environment():
    lake = {"id": "FrozenLake-v1", "kwargs": {"desc": ["SG"], "is_slippery": False}}
    assert trained(lake, "ppo", 1000).snapshot().act(0) == 2


@pytest.mark.parametrize(
    ("environment", "field", "suggestion"),
    [
        ({"id": "cartpole-v1"}, "environment.id", "CartPole-v1"),
        ({"id": "this:CartPole-v1"}, "environment.id", "CartPole-v1"),
        ({"id": "GymV26Environment-v0", "kwargs": {"env_id": "this:A-v0"}}, "environment.id", None),
        ({"id": "Pendulum-v1", "kwargs": {"gg": 1}}, "environment.kwargs.gg", "g"),
        ({"id": "Pendulum-v1", "kwargs": {"g": "heavy"}}, "environment.kwargs.g", None),
        ({"id": "Pendulum-v1", "kwargs": {"g": 10**400}}, "environment.kwargs.g", None),
        ({"id": "Pendulum-v1", "kwargs": {"render_mode": "human"}}, "environment.kwargs.render_mode", None),
        ({"id": "FrozenLake-v1", "kwargs": {"map_name": "5x5"}}, "environment.kwargs", None),
    ],
)
def test_a_bad_environment_is_refused_by_name(environment, field, suggestion):
    with pytest.raises(InvalidInput) as refusal:
        describe(EnvironmentSpec(**environment))
    assert [(problem.field, problem.suggestion) for problem in refusal.value.problems] == [(field, suggestion)]
    assert "this" not in sys.modules


def test_no_kwarg_can_name_a_file():
    def make(level, data):
        return Probe(UNIT, UNIT, None, None, 1)

    name = register(make, kwargs={"level": "easy", "data": "levels/all.csv"})
    assert describe(EnvironmentSpec(id=name, kwargs={"level": "hard"})).kwargs == {"level": "easy"}
    for kwargs in ({"data": "other"}, {"level": "../other"}, {"level": "module:name"}):
        with pytest.raises(InvalidInput, match=r"environment\.kwargs\."):
            describe(EnvironmentSpec(id=name, kwargs=kwargs))
    pytest.importorskip("mujoco")
    with pytest.raises(InvalidInput, match="xml_file: not allowed"):
        describe(EnvironmentSpec(id="Ant-v5", kwargs={"xml_file": "hopper.xml"}))


def test_the_catalogue_leaves_out_what_gymnasium_has_removed():
    assert {"CartPole-v1", "Taxi-v4", "HalfCheetah-v5"} <= set(environment_ids())
    assert not {"HalfCheetah-v2", "GymV21Environment-v0"} & set(environment_ids())


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [(name, {}) for name in ROBOTS]
    + [
        ("HalfCheetah-v5", {"frame_skip": 2, "ctrl_cost_weight": 3, "forward_reward_weight": -1}),
        ("Hopper-v5", {"terminate_when_unhealthy": False, "healthy_state_range": [-2, 2], "healthy_reward": 7}),
        ("Walker2d-v5", {"exclude_current_positions_from_observation": False, "healthy_z_range": [1.2, 2]}),
    ],
)
def test_compiled_robots_start_and_move_as_gymnasiums_do(name, kwargs):
    pytest.importorskip("mujoco")
    spec, theirs = EnvironmentSpec(id=name, kwargs=kwargs), gymnasium.make(name, max_episode_steps=90, **kwargs)
    ours, joints, starts = make_envs(spec, 1, 90, layout_of(spec)), theirs.unwrapped.model.nq, []
    for seed in range(400):
        ours.reset(seed)
        starts.append((ours.observations[0].copy(), theirs.reset(seed=seed)[0]))
    spread = np.std(starts, axis=0)
    np.testing.assert_allclose(*spread, rtol=0.2)
    assert (abs(np.subtract(*np.mean(starts, axis=0))) < 0.3 * spread[1]).all()
    theirs.action_space.seed(0)
    for _ in range(300):
        theirs.unwrapped.set_state(*ours.states[0, : 2 * joints].reshape(2, -1))
        theirs.unwrapped.data.qacc_warmstart[:] = ours.states[0, 2 * joints : 3 * joints]
        action = theirs.action_space.sample()
        (observation, *outcome), expected = step(ours, action), theirs.step(action)
        np.testing.assert_array_equal(observation, expected[0])
        assert outcome == pytest.approx(expected[1:4], abs=1e-5)
        if any(outcome[1:]):
            theirs.reset()
