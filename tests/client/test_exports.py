"""The standard ways out, against a real server: ONNX, tritonclient, and policy files."""

import re

import httpx
import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, triton_to_np_dtype
from typer.testing import CliRunner

import pgengine
from pgengine_client import ApiError
from pgengine_server.cli import app
from tests.client.conftest import KEY
from tests.engine.random_policies import (
    cartpole_policy,
    load_graph,
    named,
    noise_of,
    random_masks,
    random_policy,
    same_actions,
    same_answers,
    triton_inputs,
)
from tests.server.calls import OBSERVATION, TINY, problem

ONE = {"observation": np.float32([OBSERVATION])}


def keyed():
    """New for each call, as tritonclient writes the length of its JSON into the headers that it is given."""
    return {"Authorization": f"Bearer {KEY}"}


@pytest.fixture
def kserve(site):
    with triton.InferenceServerClient(site.url.removeprefix("http://")) as made:
        yield made


@pytest.fixture
def upload(client, tmp_path):
    def run(policy, **options):
        policy.save(tmp_path / "upload")
        return client.upload_policy(tmp_path / "upload", **options)["id"]

    return run


@pytest.mark.parametrize("seed", range(100, 124))
def test_act_kserve_onnxruntime_and_the_loaded_file_agree(client, kserve, upload, tmp_path, seed):
    (policy, seen, done), rng = random_policy(seed), np.random.default_rng(seed)
    name, deterministic, binary, rows = upload(policy), policy.info.deterministic, seed % 3 > 0, 1 + seed % 4
    graph = load_graph(client.export_onnx(name, tmp_path / "graph").read_bytes())
    loaded = pgengine.load(client.download(name, tmp_path / "file")).episode()
    metadata = kserve.get_model_metadata(name, headers=keyed())
    declared = {each["name"]: ["batch", *each["shape"][1:]] for each in metadata["inputs"] + metadata["outputs"]}
    assert declared == {name: shape for name, shape in graph.shapes.items() if name != "noise"}
    types = {each["name"]: triton_to_np_dtype(each["datatype"]) for each in metadata["inputs"] + metadata["outputs"]}
    wanted = [triton.InferRequestedOutput(each["name"], binary) for each in metadata["outputs"]]

    states, memory = None, {"state": np.zeros((rows, declared["state"][1]))} if policy.remembers else {}
    for step in range(3):
        observations = [seen.sample() for _ in range(rows)]
        masks = random_masks(policy, rows, rng) if policy.info.masked else None
        inputs = named("observation", observations) | memory | ({} if masks is None else {"action_mask": masks})

        acted = client.act_batch(name, observations, seed=step, action_mask=masks, state=states)
        result = kserve.infer(
            name, triton_inputs(inputs, binary), outputs=wanted, headers=keyed(), parameters={"seed": step}
        )
        served = {each.name(): result.as_numpy(each.name()) for each in wanted}
        exported = graph(inputs | ({} if deterministic else {"noise": noise_of(policy, rows, step)}))
        own = loaded(observations[0], seed=step, action_mask=None if masks is None else masks[0])

        same_answers(served, acted, done)
        same_answers(exported, acted, done)
        same_actions({key: array[:1] for key, array in served.items()}, [own], done)
        assert types == {key: array.dtype for key, array in (inputs | served).items()}
        if policy.remembers:  # either's state serves for both
            np.testing.assert_allclose(exported["next_state"], served["next_state"], atol=1e-5, strict=True)
            states, memory = acted["state"], {"state": (served, exported)[step % 2]["next_state"]}


def test_tritonclient_finds_the_server_and_a_jobs_policy(kserve, job):
    assert (kserve.is_server_live(), kserve.is_server_ready()) == (True, True)
    assert kserve.get_server_metadata(keyed())["extensions"] == ["binary_tensor_data"]
    assert [kserve.is_model_ready(name, headers=keyed()) for name in (job["id"], "nobody")] == [True, False]
    reply = kserve.infer(job["id"], triton_inputs(ONE), request_id="7", headers=keyed()).get_response()
    assert (reply["id"], reply["model_name"], reply["parameters"]["policy_id"]) == ("7", job["id"], job["policy_id"])
    assert [each["parameters"]["binary_data_size"] for each in reply["outputs"]] == [8, 4, 8]


def test_a_large_batch_obeys_a_mask_that_the_policy_was_not_trained_with(kserve, job):
    inputs = {"observation": np.zeros((20_000, 4)), "action_mask": np.tile(np.eye(2, dtype=bool), (10_000, 1))}
    result = kserve.infer(job["id"], triton_inputs(inputs), headers=keyed(), parameters={"deterministic": False})
    assert result.as_numpy("action").tolist() == [0, 1] * 10_000


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({"headers": None}, 401, "the API key is missing"),
        ({"model_name": "nobody"}, 404, "there is no"),
        ({"model_version": "1"}, 404, "no such path"),
        ({"request_compression_algorithm": "gzip"}, 415, "send the body uncompressed"),
        ({"inputs": triton_inputs(ONE | {"action_mask": np.zeros((1, 2), bool)})}, 422, "action_mask: allows no"),
        ({"inputs": triton_inputs(ONE | {"action_mask": np.ones((2, 2), bool)})}, 422, "action_mask: expected the"),
        ({"outputs": [triton.InferRequestedOutput("actions")]}, 422, "actions: unknown output"),
        ({"parameters": {"seed": -1}}, 422, "seed: "),
        ({"sequence_id": 1}, 422, "sequence_"),
    ],
)
def test_tritonclient_reads_each_refusal(kserve, job, change, status, message):
    with pytest.raises(InferenceServerException) as refusal:
        kserve.infer(**{"model_name": job["id"], "inputs": triton_inputs(ONE), "headers": keyed()} | change)
    assert refusal.value.status() == str(status)
    assert refusal.value.message().startswith(message)


def test_a_deployed_upload_logs_its_decisions_and_cannot_be_deleted(client, kserve, upload):
    name = upload(cartpole_policy(2))
    client.deploy("by-kserve", name, logging={})
    listed = [each["name"] for each in kserve.get_model_metadata("by-kserve", headers=keyed())["outputs"]]
    result = kserve.infer("by-kserve", triton_inputs({"observation": np.zeros((3, 4))}), headers=keyed())
    assert listed == [each["name"] for each in result.get_response()["outputs"]]
    served = zip(*(result.as_numpy(key) for key in ("decision_id", "action", "propensity")), strict=True)
    logged = {(each["id"].encode(), each["action"], each["propensity"]) for each in client.decisions("by-kserve")}
    assert (set(served), len(logged)) == (logged, 3)
    with pytest.raises(ApiError, match="by-kserve"):
        client.delete_policy(name)


def test_each_row_of_a_state_stays_with_its_own_policy_in_a_trial(client, kserve, upload):
    policies = {upload(policy): policy for policy in (cartpole_policy(5), cartpole_policy(6, frames=3))}
    client.deploy("two-widths", next(iter(policies)))
    client.start_trial("two-widths", list(policies)[1], 0.5)
    assert kserve.get_model_metadata("two-widths", headers=keyed())["inputs"][-1]["shape"] == [-1, -1]

    def step(observations, **state):
        inputs = triton_inputs({"observation": observations, **state})
        return kserve.infer("two-widths", inputs, headers=keyed(), parameters={"deterministic": True})

    first, second = np.float32([[1, 0, -1, 0]]), np.float32([[0, 0.2, 0, 2]])
    states, expected = {}, {}
    while len(states) < 2:
        result = step(first)
        states[result.get_response()["parameters"]["policy_id"]] = result.as_numpy("next_state")[0]
    for name in states:
        memory = policies[name].decide(np.float64(first), True, None).states
        expected[name] = policies[name].decide(np.float64(second), True, None, None, () if memory is None else memory)
    state = np.array([np.pad(row, (0, 10 - len(row))) for row in states.values()])
    result = step(second.repeat(2, axis=0), state=state)
    assert result.as_numpy("probabilities") == pytest.approx(np.vstack([e.probabilities for e in expected.values()]))
    assert result.as_numpy("next_state")[:, 0].tolist() == state[:, 0].tolist()


def test_an_upload_starts_and_records_jobs_until_it_is_deleted(client, job, tmp_path):
    file = client.download(job["id"], tmp_path / "file")
    made = client.upload_policy(file, name="first")
    assert made == client.upload_policy(file) == client.policy(made["id"]) == next(client.policies())
    assert (made["job_id"], made["name"], made["environment"]) == (None, "first", "CartPole-v1")
    assert client.train(**TINY, init_from=made["id"])["status"] == "succeeded"
    assert client.dataset(client.record(made["id"], "CartPole-v1", total_steps=20)["dataset_id"])["rows"] == 20

    client.act(made["id"], OBSERVATION)
    client.delete_policy(made["id"])
    with pytest.raises(ApiError, match="there is no"):
        client.act(made["id"], OBSERVATION)
    with pytest.raises(ApiError, match="belongs to a job"):
        client.delete_policy(job["policy_id"])


def test_a_wrong_upload_is_refused_and_leaves_nothing(client, site):
    file, before = cartpole_policy(3).to_bytes(), list(client.policies())
    with httpx.Client(base_url=site.url, headers=keyed()) as http:
        assert "cut off" in problem(http.post("/v1/policies", content=file[:-1]), 422)["detail"]
        assert "checksum" in problem(http.post("/v1/policies", content=file[:-1] + b"!"), 422)["detail"]
        problem(http.post("/v1/policies"), 422)
        problem(http.post("/v1/policies", files={"file": file}), 415)
    assert list(client.policies()) == before


def test_the_commands_upload_list_export_and_delete(client, tmp_path, monkeypatch):
    def run(*arguments, status=0):
        result = CliRunner().invoke(app, arguments)
        assert result.exit_code == status, result.output
        return result.stderr if status else result.stdout.strip()

    monkeypatch.chdir(tmp_path)
    cartpole_policy(4).save("pole.safetensors")
    name = run("policies", "upload", "pole.safetensors")
    assert re.search(f"{name} .* pole.safetensors", run("policies", "list"))
    graphs = [run("export", source, "--sample", "--mask") for source in (name, "pole.safetensors")]
    assert graphs == [f"{name}.onnx", "pole.onnx"]
    (graph,) = {(tmp_path / each).read_bytes() for each in graphs}
    assert {"noise", "action_mask"} < set(load_graph(graph).shapes)
    run("policies", "delete", name)
    assert "there is no" in run("export", name, status=1)
    assert "not a policy file" in run("export", str((tmp_path / "pole.onnx").rename("a.safetensors")), status=1)
