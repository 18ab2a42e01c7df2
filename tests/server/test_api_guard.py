"""Who may call the API, and how it stops and fails."""

import os
import re

import psycopg
import pytest

from pgengine_server.api import check_exposure
from pgengine_server.api.access.permissions import PROBES
from pgengine_server.settings import Settings, StartupError
from tests.server.calls import TINY, connect, ok, problem, read_events, submit
from tests.server.harness import deployment
from tests.server.in_process import serving, stored_policy

KEY = "a-key-for-this-test"
BEARER = {"Authorization": f"Bearer {KEY}"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with deployment("embedded", tmp_path_factory.mktemp("guard")) as made:
        yield made


@pytest.fixture(scope="module")
def keyless(site):
    with serving(site, allowed_hosts="rl.test") as client:
        yield client


@pytest.fixture(scope="module")
def keyed(site):
    with serving(site, api_key=KEY) as client:
        yield client


@pytest.fixture(scope="module")
def routes(keyless):
    """Every route, so that a new one is tested by existing."""
    paths = ok(keyless.get("/openapi.json"))["paths"] | {"/openapi.json": ["get"]}
    return [(method, re.sub(r"{\w+}", "job_x", path)) for path, methods in paths.items() for method in methods]


def detail(response, status):
    """KServe's protocol has errors of its own."""
    return ok(response, status)["error"] if response.url.path.startswith("/v2") else problem(response, status)["detail"]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.test"])
def test_any_address_but_loopback_needs_a_key(host, tmp_path):
    for key in (None, " "):
        with pytest.raises(StartupError, match="PGENGINE_API_KEY"):
            check_exposure(Settings(api_key=key, data_dir=tmp_path), host)
    check_exposure(Settings(api_key=KEY), host)


@pytest.mark.parametrize("command", ["api", "serve"])
def test_the_commands_refuse_to_start_exposed(site, command):
    process = site.start(command, "--host", "0.0.0.0")
    assert process.wait(60) == 1
    assert re.fullmatch(r"error: .*PGENGINE_API_KEY.*\n", process.output)


def test_every_route_checks_host_and_origin(keyless, routes):
    for method, path in routes:
        assert "Host" in detail(keyless.request(method, path, headers={"Host": "other.test"}), 403)
        detail(keyless.request(method, path, headers={"Origin": "https://other.test"}), 403)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "RL.test"}, 200),
        ({"Host": "localhost.other.test"}, 403),
        ({"Host": "127.0.0.1.other.test"}, 403),
        ({"Host": "[::1"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "localhost:8000", "Origin": "https://rl.test"}, 200),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        ({"Host": "localhost:8000", "Origin": "null"}, 403),
    ],
)
def test_which_hosts_and_origins_pass(keyless, headers, status):
    assert keyless.get("/v1/jobs", headers=headers).status_code == status


def test_every_route_but_health_needs_the_key(keyed, routes):
    for method, path in routes:
        if path in PROBES:
            assert keyed.get(path).status_code == 200
            continue
        for value in ("", KEY, f"Basic {KEY}", f"Bearer {KEY[:-1]}", f"Bearer {KEY}x", "Bearer é".encode()):
            response = keyed.request(method, path, headers={"Authorization": value} if value else {})
            assert KEY[:-1] not in detail(response, 401)
            assert response.headers["WWW-Authenticate"] == "Bearer"
    ok(keyed.get("/v1/jobs", headers=BEARER | {"Host": "any-name.test"}))
    problem(keyed.get("/v1/jobs", headers=BEARER | {"Origin": "https://other.test"}), 403)


def test_a_shutdown_ends_open_streams_cleanly(site, keyless):
    path = f"/v1/jobs/{submit(keyless, TINY)}"
    process = site.api()
    with connect(process) as http, http.stream("GET", f"{path}/events") as stream:
        chunks = stream.iter_text()
        assert read_events(next(chunks))[0][2]["status"] == "queued"
        process.terminate()
        assert read_events("".join(chunks)) == []  # a stream that was cut off would raise
    process.wait(60)
    assert process.output == ""


def test_the_api_says_503_while_the_database_is_away(tmp_path):
    with deployment("postgres", tmp_path) as site, serving(site) as http:
        name = site.db.engine.url.database
        with psycopg.connect(os.environ["PGENGINE_TEST_POSTGRES_URL"], autocommit=True) as admin:
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            admin.execute("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = %s", [name])
            for path in ("/health", "/v1/jobs"):
                assert name not in problem(http.get(path), 503)["detail"]
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        ok(http.get("/health"))


def test_a_fault_of_the_server_is_a_500_that_tells_nothing(tmp_path):
    with deployment("embedded", tmp_path) as site, connect(process := site.api()) as http:
        job_id = submit(http)
        with site.db.write() as connection:
            connection.exec_driver_sql("UPDATE jobs SET spec = '{}'")
        assert problem(http.get(f"/v1/jobs/{job_id}"), 500)["detail"] == "the server failed; its log has the cause"
        process.wait_until(lambda: "ValidationError" in process.output)


def test_a_fault_in_a_query_is_such_a_500_too(tmp_path, monkeypatch):
    with deployment("embedded", tmp_path) as site, serving(site, {"Connection": "close"}) as http:
        policy_id = stored_policy(site)
        monkeypatch.setattr(http.services.bodies, "checked", None)
        told = problem(http.post(f"/v1/policies/{policy_id}/act", json={"observation": [0] * 4}), 500)["detail"]
        tensor = {"name": "observation", "shape": [1, 4], "datatype": "FP32", "data": [0] * 4}
        assert http.post(f"/v2/models/{policy_id}/infer", json={"inputs": [tensor]}).json() == {"error": told}
        assert told == "the server failed; its log has the cause"
