"""Stored keys and their scopes, over every route."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from fastapi.routing import iter_route_contexts
from typer.testing import CliRunner
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect as open_socket

from pgengine_server import cli
from pgengine_server.api import check_exposure
from pgengine_server.api.access import permissions
from pgengine_server.api.serving.shortcut import Shortcut
from pgengine_server.settings import StartupError
from pgengine_server.store import Unavailable, keys
from tests.server.calls import OBSERVATION, ok, problem, submit
from tests.server.harness import deployment, wait_for
from tests.server.in_process import bearer, serving, stored_policy

SCOPES = ("query:shop", "read", "train", "admin")
QUERY = {"observation": OBSERVATION}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """It has stored keys, and none in its environment."""
    with deployment("embedded", tmp_path_factory.mktemp("access")) as site:
        tokens = {scope: keys.create(site.db, scope, [scope])[1] for scope in SCOPES}
        with serving(site, headers=bearer(tokens["admin"])) as http:
            http.site, http.tokens, http.policy = site, tokens, stored_policy(site)
            for name in ("shop", "bank"):
                ok(http.post("/v1/deployments", json={"name": name, "policy": http.policy, "logging": {}}), 201)
            yield http


def calls(app):
    """From the app's own table, so that a new route is tested by existing."""
    routes = list(iter_route_contexts(app.routes))
    return [(method, route.path) for route in routes for method in route.methods or [permissions.SOCKET]]


def greet(http, path, token):
    with open_socket(str(http.base_url.copy_with(scheme="ws", path=path)), proxy=None) as socket:
        socket.send(json.dumps({"api_key": token}))
        return json.loads(socket.recv(60)).get("status", 101)


def status(http, method, path, token):
    if method == permissions.SOCKET:
        return greet(http, path, token)
    with http.stream(method, path, headers=bearer(token)) as response:
        return response.status_code


def allowed(method, path):
    """The manual's table, said another way than the server says it."""
    queries = ("/act", "/infer", "/generate", "/rewards")
    if re.fullmatch(r"(GET|HEAD) /(v2|openapi.json|v\d/(policies|models)/shop(/ready)?)", f"{method} {path}"):
        return set(SCOPES)
    if path.endswith(queries):
        return {"query:shop", "admin"}
    reads = method in ("GET", "HEAD") or path.endswith("/play")
    if "/webhooks" in path or ("/deployments" in path and not reads and not path.endswith("/datasets")):
        return {"admin"}
    return {"read", "train", "admin"} if reads else {"train", "admin"}


def test_every_route_is_given_a_scope_and_every_scope_a_route(api):
    found = {(method, re.sub(r"{\w+}", "{}", path)) for method, path in calls(api.app) if method != "HEAD"}
    listed = [(m, path) for each in permissions.CALLS.values() for m, paths in each.items() for path in paths.split()]
    public = {"/", "/dashboard/plotly.min.js", "/dashboard/{path:path}", *permissions.PROBES}
    assert {path for _, path in found if permissions.is_public(path)} == public
    assert sorted(listed) == sorted(call for call in found if call[1] not in public)


def test_no_shortcut_comes_before_the_guard(api):
    layers, layer = [], api.app.middleware_stack
    while layer := getattr(layer, "app", None) if not hasattr(layer, "_app") else layer._app:
        if layer is api.app.router:
            break
        layers.append(layer)
    (shortcut,) = [layer for layer in layers if isinstance(layer, Shortcut)]
    assert [endpoint.__name__ for _, endpoint in shortcut._routes] == ["act", "infer", "give_rewards"]
    assert [type(layer).__name__ for layer in layers].index("Guard") < layers.index(shortcut)


def test_every_route_lets_in_exactly_its_scopes(api):
    for method, template in calls(api.app):
        if permissions.is_public(template):
            continue
        path = re.sub(r"{\w+}", "shop", template)
        assert status(api, method, path, "") == status(api, method, path, "wrong") == 401, path
        for scope, token in api.tokens.items():
            # An unknown parameter ends the call just past the guard, before it can change anything.
            expected = (101 if method == permissions.SOCKET else 422) if scope in allowed(method, path) else 403
            query = "" if method == permissions.SOCKET else "?unknown=1"
            got = status(api, method, path + query, token)
            assert got == (200 if path == "/openapi.json" else expected), (method, path, scope)


def test_a_call_that_is_not_listed_is_for_admins_alone(api, monkeypatch):
    monkeypatch.setattr(permissions, "_PATTERNS", [])
    assert [status(api, "GET", "/v1/jobs", api.tokens[scope]) for scope in SCOPES] == [403, 403, 403, 200]


def test_a_deployments_key_reaches_nothing_else(api):
    shop, read = bearer(api.tokens["query:shop"]), bearer(api.tokens["read"])
    decision = ok(api.post("/v1/policies/shop/act", json=QUERY, headers=shop))["decision_id"]
    ok(api.post("/v1/deployments/shop/rewards", json={"decision_id": decision, "reward": 1}, headers=shop))
    for name in ("bank", "Shop", "shop2", "shop%0A", "shop%2F..%2Fbank", api.policy):
        for path in ("/v1/policies/{}/act", "/v2/models/{}/infer", "/v1/deployments/{}/rewards"):
            assert api.post(path.format(name), json=QUERY, headers=shop).status_code == 403
    for field in ("policy", "policy_id", "deployment"):
        problem(api.post("/v1/policies/shop/act", json=QUERY | {field: "bank"}, headers=shop), 422)
    others = {"decision_id": ok(api.post("/v1/policies/bank/act", json=QUERY))["decision_id"], "reward": 1}
    problem(api.post("/v1/deployments/shop/rewards", json=others, headers=shop), 404)
    ok(api.post(f"/v1/policies/{api.policy}/act", json=QUERY, headers=read))
    assert "query:shop" in problem(api.post("/v1/policies/shop/act", json=QUERY, headers=read), 403)["detail"]


def test_revoking_a_key_ends_its_streams_waits_and_sockets_and_no_others(api):
    key, token = keys.create(api.site.db, "leaver", ["train"])
    job, headers = f"/v1/jobs/{submit(api)}", bearer(token)
    with (
        ThreadPoolExecutor(1) as pool,
        api.stream("GET", f"{job}/events") as kept,
        api.stream("GET", "/v1/events", headers=headers) as feed,
        api.stream("GET", f"{job}/events", headers=headers) as events,
        open_socket(str(api.base_url.copy_with(scheme="ws", path=f"{job}/step")), proxy=None) as socket,
    ):
        waiting = pool.submit(api.get, job, params={"wait": 3600}, headers=headers)
        socket.send(json.dumps({"api_key": token}))
        assert json.loads(socket.recv(60)) == {"ready": True}
        assert feed.status_code == events.status_code == 200
        keys.revoke(api.site.db, key.id)
        assert json.loads(socket.recv(60))["status"] == 401
        with pytest.raises(ConnectionClosed):
            socket.recv(60)
        feed.read(), events.read()
        problem(waiting.result(), 401)
        problem(api.get(job, headers=headers), 401)
        ok(api.post(f"{job}/cancel"))
        assert b"cancelled" in kept.read()


def test_unknown_keys_cost_a_few_queries_a_second_and_known_ones_outlast_the_database(api, monkeypatch):
    readings, hang, over = [], Event(), Event()

    def away(_):
        readings.append(None)
        if hang.is_set():
            over.wait(60)
        raise Unavailable

    monkeypatch.setattr(keys, "version", away)
    began = time.monotonic()
    with ThreadPoolExecutor(50) as pool:
        assert set(pool.map(lambda n: status(api, "GET", "/v2", f"pgk_{n:064}"), range(100))) == {401}
    assert 0 < len(readings) <= 1 + 5 * (time.monotonic() - began)
    assert status(api, "GET", "/v2", api.tokens["read"]) == 200
    hang.set()
    try:
        assert status(api, "GET", "/v2", "pgk_unknown") == 401
        assert status(api, "GET", "/v2", api.tokens["read"]) == 200
    finally:
        over.set()


def test_the_first_key_locks_a_server_for_good(database):
    def run(*arguments, code=0):
        result = CliRunner().invoke(cli.app, ["keys", *arguments], env=database.settings.as_environment())
        assert result.exit_code == code, result.output
        return result.stdout.strip() if code == 0 else result.output

    with pytest.raises(StartupError, match="keys create"):
        check_exposure(database.settings, "0.0.0.0")
    with serving(database) as http:
        ok(http.get("/v1/jobs"))
        for scope in ("write", "query:", "query:job_1", "query:a/b"):
            assert "scope" in run("create", "ci", "--scope", scope, code=1)
        token = run("create", "ci", "--scope", "read", "--scope", "query:shop")
        ok(http.get("/v1/jobs", headers=bearer(token)))  # at once
        problem(http.get("/v1/jobs"), 401)
        assert ok(http.get("/health"))["needs_key"]
        (listed,) = json.loads(run("list", "--json"))
        assert (listed["name"], listed["scopes"], listed["revoked_at"]) == ("ci", ["query:shop", "read"], None)
        with database.db.read() as connection:
            assert token[4:20] not in str(connection.exec_driver_sql("SELECT * FROM api_keys").all()) + run("list")
        assert "no such key" in run("revoke", "key_x", code=1)
        run("revoke", token)
        wait_for(lambda: http.get("/v1/jobs", headers=bearer(token)).status_code == 401)
    check_exposure(database.settings, "0.0.0.0")
    with serving(database) as http:
        problem(http.get("/v1/jobs"), 401)
