"""The API learns of environments from a subprocess, and no request chooses what that imports or opens."""

import pytest

from tests.server.calls import connect, ok, problem
from tests.server.harness import deployment


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    settings = {"env_modules": "no_such_module, tests.server.probed_envs", "probe_seconds": 5}
    with deployment("embedded", tmp_path_factory.mktemp("environments"), **settings) as made:
        yield made


@pytest.fixture(scope="module")
def http(site):
    with connect(site.api()) as client:
        yield client


def post(http, environment):
    return http.post("/v1/jobs", json={"environment": environment, "algorithm": "ppo"})


def importers(site):
    return {int(path.name.rpartition("-")[2]) for path in site.folder.glob("imported-by-*")}


def test_broken_environments_spoil_only_their_own_entries(site, http):
    listed = ok(http.get("/v1/environments"))
    entries = {entry["id"]: entry for entry in listed["data"]}
    assert "over 5 s" in entries["Builder-hang-v0"]["unavailable"]
    assert "crashed" in entries["Builder-crash-v0"]["unavailable"]
    assert "no licence" in entries["Builder-raise-v0"]["unavailable"]
    assert entries["Builder-raise-v0"]["algorithms"] == []

    sound = entries["Sound-v0"]
    assert (sound["unavailable"], sound["kwargs"], sound["compiled"]) == (None, {"size": 2}, False)
    assert sound["observation_space"] == {"type": "box", "shape": [2], "dtype": "float32", "low": None, "high": None}
    assert entries["FrozenLake-v1"]["observation_space"]["n"] == 16
    assert entries["CartPole-v1"]["compiled"]
    assert (entries["FrozenLake-v1"]["finite"], entries["CartPole-v1"]["finite"]) == (True, False)
    assert not (site.folder / "MUJOCO_LOG.TXT").exists()
    assert "td3" in set(entries["Pendulum-v1"]["algorithms"]) - set(entries["CartPole-v1"]["algorithms"])
    assert "ppo" in [preset["algorithm"] for preset in entries["CartPole-v1"]["presets"]]

    probes = importers(site)
    assert ok(http.get("/v1/environments")) == listed
    assert importers(site) == probes


def test_spaces_are_probed_once_for_each_set_of_kwargs_and_never_in_the_api(site, http):
    environment = {"id": "Sound-v0", "kwargs": {"size": 7}}
    before = importers(site)
    for _ in range(2):
        assert ok(post(http, environment), 201)["observation_space"]["shape"] == [7]
    assert len(importers(site) - before) == 1
    assert site.processes[0].pid not in importers(site)


def test_a_job_on_an_environment_that_crashes_is_refused(http):
    assert problem(post(http, "Builder-crash-v0"), 422)["field"] == "environment"


def test_a_request_cannot_import_a_module(site, http):
    # A module that the server could import, and that would leave a file if it did.
    problem(post(http, "tests.server.uninvited:Foo-v0"), 422)
    assert problem(post(http, "os:Foo-v0"), 422)["field"] == "environment.id"
    assert not (site.folder / "uninvited").exists()


@pytest.mark.parametrize(
    ("environment", "name"), [("Hopper-v5", "xml_file"), ("Sound-v0", "size"), ("CartPole-v1", "entry_point")]
)
def test_a_request_cannot_name_a_file(http, tmp_path, environment, name):
    if environment == "Hopper-v5":
        pytest.importorskip("mujoco")
    (tmp_path / "model.xml").write_text("<private/>")
    refusal = problem(post(http, {"id": environment, "kwargs": {name: str(tmp_path / "model.xml")}}), 422)
    assert refusal["field"] == f"environment.kwargs.{name}"
    assert "private" not in refusal["detail"]
