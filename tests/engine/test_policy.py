import contextlib
import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgengine
from pgengine import archive
from pgengine.errors import InvalidFile, InvalidInput
from pgengine.policy import Policy
from pgengine.query import Query, answer
from pgengine.validation import validate
from tests.engine.probes import trained


@pytest.fixture(scope="module")
def policy():
    return trained("Acrobot-v1", "ppo").snapshot()


def ask(policy, **query):
    return answer(policy, validate(Query, query))


def test_the_library_trains_saves_and_balances_the_pole_in_gymnasium(tmp_path):
    result = pgengine.train("CartPole-v1", "ppo", seed=0)
    result.policy.save(tmp_path / "policy.safetensors")
    policy, env, returns = pgengine.load(tmp_path / "policy.safetensors"), gymnasium.make("CartPole-v1"), []
    for seed in range(10):
        (observation, _), total, ends = env.reset(seed=seed), 0, ()
        while not any(ends):
            observation, reward, *ends, _ = env.step(policy.act(observation))
            total += reward
        returns.append(total)
    assert min(np.mean(returns), result.evaluation.score) >= 475
    assert result.curves["rollout/ep_rew_mean"][-1].step >= result.spec.total_steps


def test_serving_needs_no_torch(policy, tmp_path):
    policy.save(tmp_path / "p")
    code = "import sys, pgengine; pgengine.load(sys.argv[1]).act([0] * 6); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tmp_path / "p"], check=True)


@given(data=st.data())
def test_a_cut_off_or_altered_file_is_refused(policy, data):
    file = bytearray(policy.to_bytes())
    place = data.draw(st.integers(0, len(file) - 1))
    with pytest.raises(InvalidFile):
        Policy.from_bytes(bytes(file[:place]))
    file[place] ^= data.draw(st.sampled_from([1, 4, 16, 128]))
    with pytest.raises(InvalidFile):
        Policy.from_bytes(bytes(file))


@pytest.mark.parametrize(
    ("header", "arrays"),
    [
        ({"observation_space": {"type": "discrete", "n": 10**6}}, {}),
        ({"observation_space": {"type": "multi_binary", "shape": [10**9, 10**9]}}, {}),
        ({"action_space": {"type": "discrete", "n": 4}}, {}),
        ({"action_space": {"type": "multi_discrete", "shape": [1], "nvec": [1, 2], "start": [0]}}, {}),
        ({"network": {"inputs": 6, "hidden": [10**9], "outputs": 3, "activation": "tanh"}}, {}),
        ({"network": "os.system"}, {}),
        ({}, {"actor.0.bias": np.full(16, np.nan, np.float32)}),
        ({}, {"encoder.moments": np.zeros((5, 4))}),
    ],
)
def test_a_forged_file_with_a_good_checksum_is_refused(policy, header, arrays):
    real_header, real_arrays = archive.unpack("policy", policy.to_bytes())
    with pytest.raises(InvalidFile, match="does not hold a valid policy"):
        Policy.from_bytes(archive.pack("policy", real_header | header, real_arrays | arrays))


def test_a_pickle_is_refused_without_running(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    with pytest.raises(InvalidFile, match="not a policy file"):
        Policy.from_bytes(pickle.dumps(Payload()))
    assert not (tmp_path / "ran").exists()


def test_a_newer_format_is_refused(policy, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", archive.FORMAT_VERSION + 1)
        file = policy.to_bytes()
    with pytest.raises(InvalidFile, match="upgrade pgengine"):
        Policy.from_bytes(file)


def test_an_answer_describes_the_distribution_even_when_greedy(policy):
    reply = ask(policy, observation=[1, 0, 1, 0, 0.5, -2], deterministic=True)
    assert reply["action"] == np.argmax(reply["probabilities"])
    assert np.exp(reply["log_prob"]) == pytest.approx(max(reply["probabilities"]))
    batch = {"observations": [[1, 0, 1, 0, 0.5, -2]] * 20_000, "deterministic": False}
    sampled = ask(policy, **batch, seed=1)
    assert np.bincount(sampled["actions"]) / 20_000 == pytest.approx(reply["probabilities"], abs=0.015)
    assert sampled == ask(policy, **batch, seed=1) != ask(policy, **batch)


def test_a_continuous_log_prob_is_a_density_in_the_environments_units():
    reply = ask(
        trained("Pendulum-v1", "sac").snapshot(), observations=[[1, 0, 0]] * 20_000, deterministic=False, seed=0
    )
    actions, order = np.ravel(reply["actions"]), np.ravel(reply["actions"]).argsort()
    assert np.trapezoid(np.exp(reply["log_probs"])[order], actions[order]) == pytest.approx(1, abs=0.01)


def test_a_masked_action_is_never_given(policy):
    masks = [[1, 0, 1], [False, True, False]] * 2000
    for deterministic in (True, False):
        reply = ask(policy, observations=[[0] * 6] * 4000, action_mask=masks, deterministic=deterministic)
        assert all(mask[action] for mask, action in zip(masks, reply["actions"], strict=True))
        assert reply["probabilities"][1] == [0, 1, 0]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({}, "observation: give either"),
        ({"observation": [0] * 6, "observations": [[0] * 6]}, "observation: give either"),
        ({"observation": [0] * 5}, "observation: expected a list of 6, got a list of 5"),
        ({"observation": [[0] * 6]}, "observation: expected a list of 6, got nested lists"),
        ({"observation": [0, 0, 0, 0, 0, float("nan")]}, "observation: expected finite numbers"),
        ({"observation": [0, 0, 0, 0, 0, "1"]}, "observation: expected numbers only"),
        ({"observation": [0, 0, 0, 0, 0, None]}, "observation: expected numbers only"),
        ({"observations": [[0] * 6, [0] * 5]}, "observations.1: expected a list of 6"),
        ({"observations": []}, "observations: "),
        ({"observation": [0] * 6, "action_mask": [0, 0, 0]}, "action_mask: allows no action"),
        ({"observation": [0] * 6, "action_mask": [1, 1]}, "action_mask: expected a list of 3"),
        ({"observation": [0] * 6, "state": "abc"}, "state: "),
        ({"observation": [0] * 6, "determinstic": True}, "determinstic: unknown field (did you mean 'deterministic'?)"),
    ],
)
def test_a_bad_query_names_the_field(policy, query, message):
    with pytest.raises(InvalidInput) as refusal:
        ask(policy, **query)
    assert str(refusal.value).startswith(message)


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=2)


@given(observation=st.lists(st.floats(), min_size=6, max_size=6) | st.recursive(scalars, st.lists))
def test_any_observation_gets_an_action_or_a_refusal(policy, observation):
    with contextlib.suppress(InvalidInput):
        reply = ask(policy, observation=observation)
        assert reply["action"] in (0, 1, 2)
        assert sum(reply["probabilities"]) == pytest.approx(1)
