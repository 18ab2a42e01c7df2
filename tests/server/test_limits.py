"""Input past a limit is refused, by a server whose memory is capped."""

import itertools
import json
import resource
import select
import socket
import time
from contextlib import ExitStack, suppress

import psutil
import pytest
from websockets.sync.client import connect as open_socket

from pgengine_client import ApiError, Client
from pgengine_server.api import bodies
from pgengine_server.api.access import limits
from pgengine_server.store import keys
from pgengine_server.store.keys import Key
from tests.server.calls import OBSERVATION, TINY, connect, ok, problem, submit
from tests.server.harness import deployment, wait_for
from tests.server.in_process import bearer, serving, stored_policy

MIB = 2**20


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """With the default limits, and room for 256 MiB more than it has when warm."""
    with deployment("embedded", tmp_path_factory.mktemp("limits")) as site, connect(process := site.api()) as http:
        http.process, http.act = psutil.Process(process.pid), f"/v1/policies/{stored_policy(site)}/act"
        submit(http)
        ok(http.post(http.act, json={"observations": [OBSERVATION] * 10_000}))
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (http.process.memory_info().data + 256 * MIB,) * 2)
        yield http


def cpu_seconds(http):
    return sum(http.process.cpu_times()[:2])


def answer_to(http, head, pieces):
    """The status line, for a sender that goes on until it is stopped."""
    with socket.create_connection((http.base_url.host, http.base_url.port), timeout=60) as connection:
        with suppress(ConnectionError):
            for piece in itertools.chain([head.encode()], pieces):
                connection.sendall(piece)
        with suppress(ConnectionError):
            return connection.recv(12).decode()


@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/experiments", "/v1/datasets", "/v1/policies", "/v2/models/x/infer"])
def test_a_body_declared_too_large_is_refused_unread(capped, path):
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {2**40}\r\n\r\n"
    assert answer_to(capped, head, []) == "HTTP/1.1 413"


def test_an_endless_body_or_header_is_not_kept(capped):
    head = f"POST {capped.act} HTTP/1.1\r\nHost: localhost\r\n"
    chunks = itertools.repeat(b"100000\r\n" + b" " * MIB + b"\r\n", 400)
    assert answer_to(capped, head + "Transfer-Encoding: chunked\r\n\r\n", chunks) == "HTTP/1.1 413"
    before = cpu_seconds(capped)
    assert answer_to(capped, head + "X-Long: ", itertools.repeat(b"x" * MIB, 400)) in ("HTTP/1.1 431", None)
    assert cpu_seconds(capped) - before < 2
    ok(capped.get("/health"))


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        (None, lambda: b"[" * MIB, "PGENGINE_MAX_JSON_DEPTH"),
        ("/v1/jobs", lambda: b'{"a":' * MIB, "PGENGINE_MAX_JSON_DEPTH"),
        (None, lambda: json.dumps({"observations": [[0, 0, 0, 0]] * 100_001}), "PGENGINE_MAX_BATCH_ROWS"),
        (None, lambda: b'{"observations":[' + b"[]," * 5 * MIB + b"[]]}", "lists and objects"),
        ("/v1/jobs", lambda: b"[" + b"{}," * 5 * MIB + b"{}]", "lists and objects"),
        ("/v1/jobs", lambda: json.dumps(TINY | {"hyperparameters": {"n_envs": 1000, "n_steps": 10**6}}), "would need"),
        ("/v1/datasets", lambda: b'{"obs":' + b"[" * 8 * MIB, "line 1"),
        ("/v1/policies", lambda: (2**62).to_bytes(8, "little") + b"{" * MIB, "file"),
    ],
    ids=["nested lists", "nested objects", "batch", "lists", "objects", "job", "nested row", "policy's header"],
)
def test_what_would_take_much_memory_is_refused_in_little(capped, path, body, cause):
    before = cpu_seconds(capped)
    response = capped.post(path or capped.act, content=body())
    assert cause in problem(response, 413 if cause == "lists and objects" else 422)["detail"]
    assert cpu_seconds(capped) - before < 2


def test_the_largest_batch_is_answered_under_the_same_cap(capped):
    assert len(ok(capped.post(capped.act, json={"observations": [OBSERVATION] * 100_000}))["actions"]) == 100_000


def unfinished_query(http, path, size):
    """A connection that has sent all of a query but its last byte."""
    connection = socket.create_connection((http.base_url.host, http.base_url.port), timeout=60)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n"
    connection.sendall(head.encode() + padded(size)[:-1])
    return connection


def padded(size):
    return json.dumps({"observation": OBSERVATION}).encode().ljust(size)


def test_bodies_that_together_would_pass_the_cap_are_refused_and_the_rest_answered(capped):
    size = 8 * MIB
    with ExitStack() as stack:
        connections = [stack.enter_context(unfinished_query(capped, capped.act, size)) for _ in range(40)]
        fitting = 2**31 // (15 * size)
        wait_for(lambda: len(select.select(connections, [], [], 0)[0]) >= 40 - fitting)
        ok(capped.post(capped.act, json={"observation": OBSERVATION}))
        statuses = [each.sendall(b" ") or each.recv(12)[-3:] for each in connections]
    assert sorted(statuses) == [b"200"] * fitting + [b"429"] * (40 - fitting)


def test_a_socket_is_read_no_further_than_its_key_until_that_has_passed(capped):
    address = str(capped.base_url.copy_with(scheme="ws", path=f"/v1/jobs/{submit(capped)}/step"))
    with open_socket(address, proxy=None, close_timeout=0) as stranger:
        unsent = memoryview(b"\x82\xff" + (16 * MIB).to_bytes(8) + bytes(16 * MIB))  # a frame, but for its end
        while unsent and select.select([], [stranger.socket], [], 0.3)[1]:
            unsent = unsent[stranger.socket.send(unsent, socket.MSG_DONTWAIT) :]
        assert unsent
        stranger.socket.shutdown(socket.SHUT_RDWR)
    with open_socket(address, proxy=None) as hasty:
        hasty.send("{}")
        hasty.send(padded(8 * MIB))
        assert [json.loads(hasty.recv(60)).get("status") for _ in range(2)] == [None, 409]


def test_every_kind_of_large_body_shares_the_memory_and_gives_it_back(embedded, monkeypatch):
    policy, large = stored_policy(embedded), padded(2**16 + 1)
    with serving(embedded, max_body_memory_bytes=1) as http:
        act, step = f"/v1/policies/{policy}/act", f"/v1/jobs/{submit(http)}/step"
        with open_socket(str(http.base_url.copy_with(scheme="ws", path=step)), proxy=None) as simulator:

            def say(message):
                simulator.send(message)
                return json.loads(simulator.recv(60)).get("status")

            assert (say("{}"), say(large)) == (None, 409)
            with unfinished_query(http, act, 2**17):
                wait_for(lambda: http.services.bodies._memory)
                resources = (f"/v1/{name}" for name in ("jobs", "webhooks", "datasets", "policies"))
                for path in (act, step, f"/v2/models/{policy}/infer", *resources):
                    refusal = http.post(path, content=large)
                    assert "PGENGINE_MAX_BODY_MEMORY_BYTES" in str(ok(refusal, 429))
                    assert refusal.headers["Retry-After"] == "1"
                assert say(large) == 429
                ok(http.post(act, content=large[:-1]))
            wait_for(lambda: not http.services.bodies._memory)
        monkeypatch.setattr(bodies, "_SILENT_SECONDS", 0.05)
        with unfinished_query(http, act, 2**17) as silent:
            assert silent.recv(12) == b"HTTP/1.1 408"
        monkeypatch.undo()
        ok(http.post(act, content=large))
        wait_for(lambda: not http.services.bodies._held)


@pytest.mark.parametrize(("depth", "header_bytes"), [(200, 2**16), (8, 2**12)])
def test_nesting_and_headers_are_taken_up_to_their_settings_exactly(embedded, depth, header_bytes):
    def nested(levels):
        return '{"name": "\\\\", "seed": "\\"[[[", "a": ' + "[" * (levels - 1) + "0" + "]" * (levels - 1) + "}"

    with serving(embedded, max_json_depth=depth, max_header_bytes=header_bytes) as http:
        for path in ("/v1/webhooks", f"/v2/models/{stored_policy(embedded)}/infer"):
            assert "unknown field" in str(ok(http.post(path, content=nested(depth)), 422))
            assert f"nested past {depth} levels" in str(ok(http.post(path, content=nested(depth + 1)), 422))
        start = f"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: {MIB}\r\nX-Long: "
        head = start.ljust(header_bytes - 4, "x")
        assert answer_to(http, head + "\r\n\r\n" + json.dumps(TINY).rjust(MIB), []) == "HTTP/1.1 201"
        assert answer_to(http, head + "x\r\n\r\n", []) == "HTTP/1.1 431"
        assert (
            "PGENGINE_MAX_HEADER_BYTES"
            in problem(http.get("/health", headers={"X": "x" * header_bytes}), 431)["detail"]
        )


def test_sizes_are_adjustable(embedded):
    with serving(embedded, max_batch_rows=2, max_dataset_bytes=100, max_job_memory_bytes=1000) as http:
        policy = stored_policy(embedded)
        ok(http.post(f"/v1/policies/{policy}/act", json={"observations": [OBSERVATION] * 2}))
        problem(http.post(f"/v1/policies/{policy}/act", json={"observations": [OBSERVATION] * 3}), 422)
        tensor = {"name": "observation", "datatype": "FP32", "shape": [3, 4], "data": OBSERVATION * 3}
        assert "BATCH_ROWS" in ok(http.post(f"/v2/models/{policy}/infer", json={"inputs": [tensor]}), 422)["error"]
        problem(http.post("/v1/datasets", content="obs,action\n" + "0,1\n" * 100), 413)
        assert "limit" in problem(http.post("/v1/datasets", content="obs,action\n" + "0,1\n" * 20), 422)["detail"]
        assert "would need" in problem(http.post("/v1/jobs", json=TINY), 422)["detail"]


def test_a_full_queue_refuses_new_work_but_not_a_repeat(database):
    experiment, once = {"job": TINY | {"seed": None}, "seeds": 1}, {"Idempotency-Key": "once"}
    with serving(database, max_queued_jobs=2, max_running_experiments=1) as http:
        ok(http.post("/v1/experiments", json=experiment), 201)
        assert "RUNNING_EXPERIMENTS" in problem(http.post("/v1/experiments", json=experiment), 429)["detail"]
        last = ok(http.post("/v1/jobs", json=TINY, headers=once), 201)["id"]
        assert "QUEUED_JOBS" in problem(http.post("/v1/experiments", json=experiment), 429)["detail"]
        with Client(str(http.base_url)) as client, pytest.raises(ApiError, match="QUEUED_JOBS"):
            client.submit(**TINY)
        assert ok(http.post("/v1/jobs", json=TINY, headers=once), 201)["id"] == last
        ok(http.post(f"/v1/jobs/{last}/cancel"))
        submit(http)


def test_streams_waits_and_sockets_share_a_limit_and_give_their_places_back(embedded):
    with serving(embedded, max_open_streams=2) as http:
        job = f"/v1/jobs/{submit(http)}"
        with ExitStack() as stack:
            for path in ("/v1/events", f"{job}/events"):
                assert stack.enter_context(http.stream("GET", path)).status_code == 200
            for path in ("/v1/events", f"{job}?wait=9", f"{job}?%77ait=9"):
                assert "OPEN_STREAMS" in problem(http.get(path), 429)["detail"]
            with open_socket(str(http.base_url.copy_with(scheme="ws", path=f"{job}/step")), proxy=None) as socket:
                socket.send("{}")
                assert json.loads(socket.recv(60))["status"] == 429
            ok(http.get(job))
        wait_for(lambda: http.get(f"{job}?wait=0").status_code == 200)


@pytest.mark.parametrize("rate", [0.25, 1, 64])
def test_a_key_gets_its_rate_and_a_seconds_burst(rate, monkeypatch):
    rates, key, passed = limits.Rates(rate), Key("a", "", ()), 0
    for tick in range(20 * 1024):
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: tick / 1024)  # noqa: B023
            passed += not rates.delay(key)
    assert passed == 20 * rate + max(rate - 1, 0)


def test_a_key_past_its_rate_is_told_when_to_return_and_the_client_does(embedded):
    slow, brisk, other = (keys.create(embedded.db, "", ["train"], rate)[1] for rate in (0.001, 1, None))
    with serving(embedded) as http, Client(str(http.base_url), brisk) as client:
        ok(http.get("/v1/jobs", headers=bearer(slow)))
        refusal = http.post("/v1/policies/x/act", headers=bearer(slow))
        assert "0.001 requests a second" in problem(refusal, 429)["detail"]
        assert 800 < int(refusal.headers["Retry-After"]) <= 1000
        client.delete(client.submit(**TINY)["id"])  # which is not repeated after any other failure
        assert ok(http.get("/v1/jobs", headers=bearer(other)))["data"] == []
