"""ONNX graphs, run by onnxruntime."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces as gym

from pgengine.errors import InvalidInput
from pgengine.export.onnx_policy import to_onnx
from pgengine.query import Query, answer
from tests.engine.probes import trained
from tests.engine.random_policies import (
    cartpole_policy,
    load_graph,
    make_policy,
    named,
    noise_of,
    random_masks,
    random_policy,
    same_answers,
)


@pytest.mark.parametrize("seed", range(96))
def test_the_graph_plays_episodes_as_the_policy_does(seed):
    (policy, seen, done), rng = random_policy(seed), np.random.default_rng(seed)
    masked, rows = policy.info.masked or (policy.distribution.logits and seed % 3 == 0), 1 + seed % 5
    for deterministic in (True, False):
        model = to_onnx(policy, deterministic=deterministic, action_mask=bool(masked))
        onnx.checker.check_model(model, full_check=True)
        run, states, state = load_graph(model), None, None
        for step in range(4):
            observations = [seen.sample() for _ in range(rows)]
            inputs, masks = named("observation", observations), None
            if masked:
                inputs["action_mask"] = random_masks(policy, rows, rng)
                masks = inputs["action_mask"].tolist()
            if not deterministic:
                inputs["noise"] = noise_of(policy, rows, step)
            if policy.remembers:
                inputs["state"] = np.zeros((rows, run.shapes["state"][1])) if state is None else state
                if step == 2:  # the first row's episode ends
                    inputs["state"][0] = 0
                    states[0] = None
            options = {"deterministic": deterministic, "seed": step, "action_mask": masks, "state": states}
            expected, outputs = answer(policy, Query(observations=observations, **options)), run(inputs)
            same_answers(outputs, expected, done)
            states, state = expected.get("state"), outputs.get("next_state")


def test_the_random_policies_take_every_form():
    infos = [random_policy(seed)[0].info for seed in range(96)]
    single = [info for info in infos if hasattr(info.network, "recurrence")]
    forms = {(bool(i.network.images), i.frames > 1, getattr(i.network.recurrence, "cell", None)) for i in single}
    assert (len(forms), len(infos) - len(single)) == (12, 12)
    assert {info.squash for info in single} == {"none", "sample", "mean"}


@pytest.mark.parametrize(("environment", "algorithm"), [("Pendulum-v1", "td3"), ("FrozenLake-v1", "reinforce")])
def test_a_trained_policy_exports(environment, algorithm):
    policy = trained(environment, algorithm).snapshot()
    observations = np.float32([[1, 0, 2], [0, -1, -8]]) if algorithm == "td3" else np.arange(16)
    actions = load_graph(to_onnx(policy, deterministic=True))({"observation": observations})["action"]
    assert actions == pytest.approx(np.array([policy.act(each, deterministic=True) for each in observations]), abs=1e-5)


def test_a_policy_that_is_better_sampled_samples_unless_told_otherwise():
    policy = cartpole_policy().frozen(deterministic=False)
    assert "noise" not in load_graph(to_onnx(policy, deterministic=True)).shapes
    noise = np.random.default_rng(0).standard_normal((20_000, 1), np.float32)
    outputs = load_graph(to_onnx(policy))({"observation": np.zeros((20_000, 4), np.float32), "noise": noise})
    assert outputs["action"].mean() == pytest.approx(outputs["probabilities"][0, 1], abs=0.015)


def test_no_noise_takes_an_action_past_its_mask_or_bounds():
    done = gym.Tuple([gym.Discrete(4, start=10), gym.Box(np.float32([0, -10]), np.float32([1, -2]))])
    run = load_graph(to_onnx(make_policy(gym.Discrete(2), done, masked=True), deterministic=False))
    noise = np.float32([-np.inf, -1e30, -6, 4, 6, 1e30, np.inf])[:, None].repeat(3, axis=1)
    outputs = run({"observation": np.zeros(7, int), "action_mask": np.tile([0, 1, 1, 0], (7, 1)) > 0, "noise": noise})
    assert set(outputs["action.0"]) == {11, 12}
    assert all(map(done[1].contains, outputs["action.1"]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"action_mask": np.array([[False, False]])}, "action_mask allows none of 2 actions"),
        ({"observation.0": np.array([0])}, "observation.0 is outside its space"),
        ({"observation.0": np.array([12])}, "observation.0 is outside its space"),
        ({"observation.1": np.float32([[np.nan]])}, "observation.1 holds NaN or infinity"),
    ],
)
def test_the_graph_fails_on_an_input_that_act_refuses(change, message):
    policy = make_policy(gym.Tuple([gym.Discrete(2, start=10), gym.Box(0, 1, (1,))]), gym.Discrete(2), masked=True)
    run = load_graph(to_onnx(policy, deterministic=True))
    good = {"observation.0": np.array([11]), "observation.1": np.float32([[0]]), "action_mask": np.array([[0, 1]]) > 0}
    assert run(good)["action"] == [1]
    with pytest.raises(onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument, match=message):
        run(good | change)


def test_continuous_actions_take_no_mask():
    with pytest.raises(InvalidInput, match="nothing to mask"):
        to_onnx(make_policy(gym.Discrete(2), gym.Box(0, 1, (1,))), action_mask=True)


def test_checking_a_file_and_exporting_a_dense_policy_need_no_torch(tmp_path):
    cartpole_policy().save(tmp_path / "dense")
    cartpole_policy(cell="lstm").save(tmp_path / "recurrent")
    code = """
import pathlib, sys, pgengine, pgengine.export.checking
folder = pathlib.Path(sys.argv[1])
assert pgengine.export.checking.check_file(folder / "recurrent").network.recurrence
pgengine.export_onnx(folder / "dense", folder / "graph")
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    assert load_graph((tmp_path / "graph").read_bytes()).shapes["observation"] == ["batch", 4]
