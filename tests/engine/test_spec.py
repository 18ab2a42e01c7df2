import importlib.util

import pytest

from pgengine.algorithms import ALGORITHMS
from pgengine.errors import InvalidInput
from pgengine.library import make_spec
from pgengine.presets import PRESETS
from pgengine.spec import TrainSpec, parse_request


@pytest.mark.parametrize(("environment", "algorithm"), PRESETS)
def test_a_preset_gives_a_spec_that_can_be_stored_and_sent_again(environment, algorithm):
    if environment.startswith("HalfCheetah"):
        pytest.importorskip("mujoco")
    spec = make_spec(environment, algorithm)
    assert TrainSpec.model_validate_json(spec.model_dump_json()) == spec
    assert (
        make_spec(
            **spec.model_dump(mode="json", exclude={"observation_space", "action_space", "time_limit", "has_masks"})
        )
        == spec
    )


def test_a_request_overrides_the_preset_which_overrides_the_defaults():
    preset, defaults = PRESETS["CartPole-v1", "ppo"].hyperparameters, ALGORITHMS["ppo"].Hyperparameters()
    decay = {"type": "linear", "start": 0.1, "end": 0.0}
    hp = make_spec(
        "CartPole-v1", "ppo", total_steps=1e3, hyperparameters={"n_envs": 1, "ent_coef": decay}
    ).hyperparameters
    assert preset["n_envs"] != hp["n_envs"] == defaults.n_envs
    assert preset["n_steps"] == hp["n_steps"] != defaults.n_steps
    assert (hp["vf_coef"], hp["ent_coef"]) == (defaults.vf_coef, decay | {"steps": 1000})


@pytest.mark.parametrize("algorithm", ALGORITHMS.values())
def test_every_hyperparameter_is_described_and_has_its_own_algorithms_default(algorithm):
    for name, schema in algorithm.Hyperparameters.model_json_schema()["properties"].items():
        assert schema["description"]
        assert schema["default"] == algorithm.Hyperparameters().model_dump(mode="json")[name]


@pytest.mark.parametrize(
    ("fields", "field", "suggestion"),
    [
        ({"algorithm": "PPO"}, "algorithm", "ppo"),
        ({"algorithm": "td3"}, "algorithm", None),
        ({"algorithm": ["ppo"]}, "algorithm", None),
        ({"total_step": 5}, "total_step", "total_steps"),
        ({"total_steps": 0}, "total_steps", None),
        ({"total_steps": 1.5}, "total_steps", None),
        ({"seed": True}, "seed", None),
        ({"seed": 2**63}, "seed", None),
        ({"name": "a\x00"}, "name", None),
        ({"environment": {"id": "CartPole-v1", "kwarg": {}}}, "environment.kwarg", "kwargs"),
        ({"hyperparameters": {"learning_rat": 1}}, "hyperparameters.learning_rat", "learning_rate"),
        ({"hyperparameters": {"learning_rate": -1}}, "hyperparameters.learning_rate", None),
        ({"hyperparameters": {"learning_rate": float("nan")}}, "hyperparameters.learning_rate", None),
        (
            {"hyperparameters": {"ent_coef": {"start": 1, "end": 0, "step": 5}}},
            "hyperparameters.ent_coef.step",
            "steps",
        ),
        ({"hyperparameters": {"gamma": 1.01}}, "hyperparameters.gamma", None),
        ({"hyperparameters": {"net_arch": [64, 0]}}, "hyperparameters.net_arch.1", None),
        ({"hyperparameters": {"net_arch": [10**6, 10**6]}}, "hyperparameters.net_arch", None),
        ({"hyperparameters": {"n_steps": 10**9}}, "hyperparameters.n_steps", None),
        ({"hyperparameters": {"net_arch": "tabular"}}, "hyperparameters.net_arch", None),
        ({"hyperparameters": {"logits_init": [0]}}, "hyperparameters.logits_init", None),
        ({"hyperparameters": {"policy_averaging": True}}, "hyperparameters.policy_averaging", None),
        ({"hyperparameters": {"objective": "average_value", "gamma": 1}}, "hyperparameters.objective", None),
        ({"algorithm": "mle"}, "dataset", None),
        ({"dataset": "data_1"}, "dataset", None),
        ({"environment": None}, "environment", None),
        ({"hyperparameters": {"device": "tpu"}}, "hyperparameters.device", None),
        ({"hyperparameters": {"device": "cuda", "backend": "kernels"}}, "hyperparameters.backend", None),
    ],
)
def test_a_bad_request_names_the_field(fields, field, suggestion):
    with pytest.raises(InvalidInput) as refusal:
        make_spec(**{"environment": "CartPole-v1", "algorithm": "ppo"} | fields)
    assert [(problem.field, problem.suggestion) for problem in refusal.value.problems] == [(field, suggestion)]


def test_a_misspelt_algorithm_field_is_pointed_out():
    with pytest.raises(InvalidInput, match=r"algoritm: unknown field \(did you mean 'algorithm'\?\)"):
        parse_request({"environment": "CartPole-v1", "algoritm": "ppo"})


def test_no_preset_stops_learning_when_a_job_is_resumed_with_more_steps():
    rates = [preset.hyperparameters.get("learning_rate") for preset in PRESETS.values()]
    assert min(rate["end"] for rate in rates if isinstance(rate, dict)) > 0


@pytest.mark.parametrize(
    ("environment", "algorithm", "settings", "cause"),
    [
        ("CartPole-v1", "acktr", {}, "algorithm: .* 'torch' extra"),
        ("CartPole-v1", "ppo", {"recurrent": "gru"}, "recurrent: .* 'torch' extra"),
        ("CartPole-v1", "ppo", {"backend": "torch"}, "backend: .* 'torch' extra"),
        ("CartPole-v1", "ppo", {"device": "cuda"}, "device: .* 'torch' extra"),
        ("mpe/missing-v4", "maddpg", {}, "environment.id: .* 'multiagent' extra"),
    ],
)
def test_a_missing_extra_is_blamed_on_what_asks_for_it(environment, algorithm, settings, cause, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None if name in ("torch", "mpe2") else find(name))
    with pytest.raises(InvalidInput, match=cause):
        make_spec(environment, algorithm, hyperparameters=settings)
