"""Bad input, the OpenAPI description and the catalogues, against an API with no workers."""

import json
import math

import jsonschema
import openapi_spec_validator
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgengine.algorithms import ALGORITHMS
from pgengine.jobs import KINDS
from pgengine.spec import REQUESTS
from pgengine_server.store import leases, reports
from tests.server.calls import OBSERVATION, TINY, ok, problem, read_events, submit
from tests.server.harness import deployment
from tests.server.in_process import serving

LIMITS = {"max_body_bytes": 2**21, "max_dataset_bytes": 2**22}
PPO = '"environment": "CartPole-v1", "algorithm": "ppo"'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with deployment("embedded", tmp_path_factory.mktemp("input"), **LIMITS) as made:
        yield made


@pytest.fixture(scope="module")
def http(site):
    with serving(site) as client:
        yield client


@pytest.fixture(scope="module")
def description(http):
    return ok(http.get("/openapi.json"))


@pytest.mark.parametrize(
    ("change", "field", "suggestion"),
    [
        ({"algorithm": "pop"}, "algorithm", "ppo"),
        ({"environment": "cartpole-v1"}, "environment.id", "CartPole-v1"),
        ({"total_step": 5}, "total_step", "total_steps"),
        ({"hyperparameters": {"learning_rat": 1}}, "hyperparameters.learning_rat", "learning_rate"),
        ({"hyperparameters": {"gamma": 1.5}}, "hyperparameters.gamma", None),
        ({"hyperparameters": {"gamma": math.nan}}, "hyperparameters.gamma", None),
        ({"hyperparameters": {"learning_rate": math.inf}}, "hyperparameters.learning_rate", None),
        ({"hyperparameters": {"net_arch": [10**6] * 3}}, "hyperparameters.net_arch", None),
        ({"total_steps": 10**400}, "total_steps", None),
        ({"seed": 2**63}, "seed", None),
        ({"seed": True}, "seed", None),
        ({"name": "a\0b"}, "name", None),
        ({"name": "x" * 100_000}, "name", None),
        ({"environment": {"id": "CartPole-v1", "kwargs": {"a": ["\0"]}}}, "environment.kwargs.a.0", None),
    ],
)
def test_a_bad_job_is_refused_by_field(http, change, field, suggestion):
    refusal = problem(http.post("/v1/jobs", content=json.dumps(TINY | change)), 422)
    assert (refusal["field"], refusal["suggestion"]) == (field, suggestion)
    assert refusal["errors"][0]["field"] == field
    assert field in refusal["detail"]


def test_a_misfit_lists_the_algorithms_that_would_work(http):
    refusal = problem(http.post("/v1/jobs", json={"environment": "CartPole-v1", "algorithm": "td3"}), 422)
    assert refusal["field"] == "algorithm"
    assert all(name in refusal["detail"] for name in ("a2c", "ppo", "trpo"))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        pytest.param(f"{{{PPO},\n}}", "line 2", id="trailing comma"),
        pytest.param(f'{{{PPO}, "seed": 1, "seed": 2}}', "duplicate key", id="duplicate"),
        pytest.param(f'{{{PPO}, "name": "\\ud800"}}', "escape", id="lone surrogate"),
        pytest.param(f'{{{PPO}, "seed": {"9" * 500_000}}}', "out of range", id="huge number"),
        pytest.param("[" * 200_000, "nested past 200 levels", id="deep"),
        pytest.param(f'{{{PPO}, "name": "é"}}'.encode("latin-1"), "UTF-8", id="latin-1"),
        pytest.param(f"{{{PPO}}}".encode("utf-16"), "UTF-8", id="utf-16"),
        pytest.param("[]", "expected an object", id="list"),
        pytest.param("", "algorithm: required", id="empty"),
    ],
)
def test_a_bad_body_is_refused_with_its_cause(http, body, cause):
    assert cause in problem(http.post("/v1/jobs", content=body), 422)["detail"]


def test_a_body_as_people_save_it_is_read(http):
    body = f'\ufeff{{{PPO},\r\n\t"total_steps": 1e3, "name": "Zoë \\\\u0000 😀"}}\r\n'
    job = ok(http.post("/v1/jobs", content=body, headers={"Content-Type": "Application/JSON; charset=utf-8"}), 201)
    assert (job["total_steps"], job["name"]) == (1000, "Zoë \\u0000 😀")


@pytest.mark.parametrize(
    ("path", "limit"), [("/v1/jobs", 2**21), ("/v1/policies/job_x/act", 2**21), ("/v1/datasets", 2**22)]
)
def test_bodies_have_a_size_limit_and_a_format(http, path, limit):
    assert http.post(path, content=b" " * limit).status_code in (404, 422)
    assert str(limit) in problem(http.post(path, content=b" " * (limit + 1)), 413)["detail"]
    problem(http.post(path, content=iter([b" " * limit, b" "])), 413)  # chunked, so of no declared length
    problem(http.post(path, files={"file": "{}"}), 415)
    problem(http.post(path, content="{}", headers={"Content-Encoding": "gzip"}), 415)


@pytest.mark.parametrize(
    ("method", "path", "field", "suggestion"),
    [
        ("GET", "/v1/jobs?limt=3", "limt", "limit"),
        ("GET", "/v1/jobs?limit=0", "limit", None),
        ("GET", "/v1/jobs?status=done", "status", None),
        ("GET", "/v1/jobs?cursor=%00", "cursor", None),
        ("GET", "/v1/jobs/job_x?wait=nan", "wait", None),
        ("GET", "/v1/jobs/job_x?wait=-1", "wait", None),
        ("GET", "/v1/jobs/job_x/curves?maxpoints=3", "maxpoints", "max_points"),
        ("GET", "/v1/jobs/job_x/curves?format=xml", "format", None),
        ("POST", "/v1/policies/job_x/act?deterministic=true", "deterministic", None),
    ],
)
def test_a_bad_query_parameter_is_refused_by_name(http, method, path, field, suggestion):
    refusal = problem(http.request(method, path), 422)
    assert (refusal["field"], refusal["suggestion"]) == (field, suggestion)


def test_wrong_paths_and_methods_are_problems_too(http):
    assert "/v1/jobs" in problem(http.get("/v1/job"), 404)["detail"]
    for path in ("/v1/jobs/%00", "/v1/jobs/%ed%a0%80/curves", "/v1/policies/" + "x" * 10_000):
        problem(http.get(path), 404)
    response = http.get("/v1/policies/job_x/act")
    problem(response, 405)
    assert response.headers["Allow"] == "POST"


def test_a_job_without_a_checkpoint_says_so(http):
    refusal = problem(http.post(f"/v1/policies/{submit(http)}/act", json={"observation": OBSERVATION}), 409)
    assert "queued" in refusal["detail"]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(exclude_categories=())),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


@given(st.data())
def test_no_value_in_any_field_is_a_server_error(http, data):
    algorithm = data.draw(st.sampled_from(list(ALGORITHMS)))
    request = {"environment": {"id": "Pendulum-v1", "kwargs": {}}, "algorithm": algorithm, "hyperparameters": {}}
    places = [(request, name) for name in (*TINY, "name", "kind")] + [(request["environment"]["kwargs"], "g")]
    places += [(request["hyperparameters"], name) for name in ALGORITHMS[algorithm].Hyperparameters.model_fields]
    parent, name = data.draw(st.sampled_from(places))
    parent[name] = data.draw(JSON)
    assert http.post("/v1/jobs", content=json.dumps(request)).status_code in (201, 422)


def test_a_non_finite_metric_is_null_and_a_name_stays_text(site, http):
    submit(http)
    lease = leases.claim(site.db, site.settings, "a worker")
    lease.record(reports.Progress(2, points=[("=1+1", 1, 0.5, None), ('a,"b"', 2, 1.0, -1.5)]))
    path = f"/v1/jobs/{lease.job.id}"
    ok(http.post(f"{path}/cancel"))
    assert [point["value"] for point in ok(http.get(f"{path}/curves"))["data"]] == [None, -1.5]
    (metrics,) = [data for _, kind, data in read_events(http.get(f"{path}/events").text) if kind == "metrics"]
    assert [point["value"] for point in metrics["points"]] == [None, -1.5]
    assert http.get(f"{path}/curves?format=csv").text.splitlines() == [
        "name,step,time,value",
        "'=1+1,1,1970-01-01T00:00:00.500000Z,",
        '"a,""b""",2,1970-01-01T00:00:01.000000Z,-1.5',
    ]


def test_the_algorithms_say_what_they_take(http):
    algorithms = {entry["id"]: entry for entry in ok(http.get("/v1/algorithms"))["data"]}
    assert algorithms.keys() == ALGORITHMS.keys()
    assert algorithms["sac"]["action_spaces"] == ["box", "discrete"]
    assert algorithms["maddpg"]["action_spaces"] == algorithms["maddpg"]["supports"] == ["agents"]
    assert set(algorithms["ppo"]["supports"]) - set(algorithms["sac"]["supports"]) == {
        "recurrent",
        "mixed_actions",
        "text",
    }
    assert {"discrete", "unbounded_box"} < set(algorithms["ppo"]["action_spaces"])
    assert "CartPole-v1" in [preset["environment"] for preset in algorithms["ppo"]["presets"]]
    for entry in algorithms.values():
        assert all(field["description"] for field in entry["hyperparameters"]["properties"].values())
        for preset in entry["presets"]:
            jsonschema.validate(preset["hyperparameters"], entry["hyperparameters"])


def test_the_description_is_valid_openapi_with_named_operations_and_errors(description):
    openapi_spec_validator.validate(description)
    operations = [operation for path in description["paths"].values() for operation in path.values()]
    assert {"create_job", "act", "stream_events"} < {operation["operationId"] for operation in operations}
    for path, methods in description["paths"].items():
        media_type = "application/json" if path.startswith("/v2") else "application/problem+json"  # KServe has its own
        for operation in methods.values():
            errors = [response for status, response in operation["responses"].items() if status >= "400"]
            assert {tuple(response["content"]) for response in errors} == {(media_type,)}
    assert description["components"]["securitySchemes"]["apiKey"]["scheme"] == "bearer"


def test_the_description_agrees_with_the_server(http, description):
    def fits(value, name):
        schema = {"$ref": f"#/components/schemas/{name}", "components": description["components"]}
        return jsonschema.Draft202012Validator(schema).is_valid(value)

    body = description["paths"]["/v1/jobs"]["post"]["requestBody"]["content"]["application/json"]
    for example in body["examples"].values():
        assert fits(example["value"], "JobRequest")
        response = http.post("/v1/jobs", json=example["value"])
        if "_…" in str(example):
            assert "there is no" in problem(response, 422)["detail"]
        else:
            assert fits(ok(response, 201), "Job")
    assert not fits(TINY | {"algorithm": "sac"}, "JobRequest")  # which has no n_epochs
    assert fits(problem(http.post("/v1/jobs", json={}), 422), "ProblemDetails")


def test_each_schema_has_a_name_of_its_own(description):
    schemas = description["components"]["schemas"]
    assert not [name for name in schemas if "__" in name]  # which is how pydantic tells namesakes apart
    step = description["paths"]["/v1/jobs/{job_id}/step"]["post"]["requestBody"]["content"]["application/json"]
    assert {"terminated", "state"} < schemas[step["schema"]["$ref"].rpartition("/")[2]]["properties"].keys()


def test_a_generated_client_has_no_defaults_with_which_to_override_a_preset(description):
    schemas = description["components"]["schemas"]
    assert schemas["TrainRequest"]["discriminator"]["mapping"].keys() == ALGORITHMS.keys()
    for name in ("JobRequest", "Job"):
        assert schemas[name]["discriminator"]["mapping"].keys() == KINDS.keys()
    for name in ALGORITHMS:
        model = type(REQUESTS[name](algorithm=name).hyperparameters)
        assert not any("default" in field for field in schemas[model.__name__]["properties"].values())
