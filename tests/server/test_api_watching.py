"""Lists, curves, streams and CORS, on an API in this process, so that its statements can be counted."""

import asyncio
import csv
import io
import math
import socket
import threading
import zipfile
from contextlib import ExitStack, closing

import pytest
import sqlalchemy as sa
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pgengine_server.api import check_exposure
from pgengine_server.api.job_feed import JobFeed
from pgengine_server.settings import Settings, StartupError
from pgengine_server.store import changes, curves, jobs
from tests.server.calls import TINY, ok, problem, read_events, strict_json, submit
from tests.server.harness import deployment, wait_for
from tests.server.in_process import bearer, serving

KEY, ORIGIN, MAIN = "a-key-for-this-test", "https://dash.test", "rollout/ep_rew_mean"


@pytest.fixture(scope="module", params=["embedded", "postgres"])
def http(request, tmp_path_factory):
    settings = {"api_key": KEY, "cors_origins": "HTTPS://Dash.test:443/"}
    folder = tmp_path_factory.mktemp("watching")
    with deployment(request.param, folder, **settings) as site, serving(site, bearer(KEY)) as client:
        yield client


@pytest.fixture(scope="module")
def services(http):
    return http.services


@pytest.fixture(scope="module")
def spec(services, http):
    return jobs.get(services.db, submit(http, TINY)).spec


def report(db, job_ids, values, name=MAIN):
    with db.write(durable=False) as connection:
        for job_id in job_ids:
            row, steps = jobs.find(connection, job_id, lock=True), max(values)
            points = [(name, step, 1e9 + step % 1000, value) for step, value in values.items()]
            jobs.change(db, connection, row, [curves.add(db, connection, row.number, steps, points)], steps=steps)


class Stream:
    def __init__(self, http, path, last=None):
        request = http.build_request("GET", path, headers={} if last is None else {"Last-Event-ID": str(last)})
        self.response, self.last = http.send(request, stream=True), last
        self.lines = self.response.iter_lines()

    def next(self):
        fields = {}
        while (line := next(self.lines)) or "data" not in fields:
            fields.update([line.partition(": ")[::2]])
        self.last = fields.get("id", self.last)
        return fields["event"], strict_json(fields["data"])

    def close(self):
        self.response.close()


def test_one_call_searches_sorts_counts_and_sketches(services, http, spec):
    made = [jobs.create(services.db, spec, name=f"Sweep {letter}").id for letter in "bca"]
    jobs.cancel(services.db, made[1])
    report(services.db, made[:1], {1: 0.5}, "eval/score")
    report(services.db, made[:1], {1: 2.0, 2: None})
    wanted = {"q": "sweep", "status": "queued", "sort": "name", "order": "asc", "counts": True, "sparklines": True}
    page = ok(http.get("/v1/jobs", params=wanted))
    assert [job["name"] for job in page["data"]] == ["Sweep a", "Sweep b"]
    assert {status: count for status, count in page["counts"].items() if count} == {"queued": 2, "cancelled": 1}
    assert page["sparklines"] == {made[0]: {"name": MAIN, "steps": [1, 2], "values": [2.0, None]}}
    assert [job["id"] for job in ok(http.get("/v1/jobs", params={"id": made[:2]}))["data"]] == made[1::-1]
    assert ok(http.get("/v1/jobs", params={"experiment_id": "none"}))["data"] == []
    for cursor in ("", "é", "AAAA", "W10="):
        assert problem(http.get("/v1/jobs", params={"cursor": cursor}), 422)["field"] == "cursor"


def test_curves_come_whole_or_by_range_and_lead_into_the_stream(services, http, spec):
    job = jobs.create(services.db, spec)
    path = f"/v1/jobs/{job.id}"
    assert ok(http.get(f"{path}/curves")) == {"data": [], "next_cursor": None, "last_event": 1}
    report(services.db, [job.id], {step: float(step) for step in range(5100)})
    page = ok(http.get(f"{path}/curves"))
    assert [point["value"] for point in page["data"]] == list(range(5100))
    zoomed = ok(http.get(f"{path}/curves", params={"min_step": 70, "max_step": 72, "max_points": 9}))["data"]
    assert zoomed == page["data"][70:73]
    assert problem(http.get(f"{path}/curves", params={"min_step": 2, "max_step": 1}), 422)["field"] == "max_step"
    names = [{"name": MAIN, "points": 5100, "last_step": 5099, "last_value": 5099}]
    assert ok(http.get(f"{path}/curves/names"))["data"] == names
    for step in range(6000, 6120):
        report(services.db, [job.id], {step: 0.0})
    jobs.cancel(services.db, job.id)
    later = read_events(http.get(f"{path}/events", headers={"Last-Event-ID": str(page["last_event"])}).text)
    assert [data["steps"] for _, _, data in later] == [*range(6000, 6120), 6119]


def test_names_stay_text_in_csv_and_archives_which_tensorboard_reads(services, http, spec, tmp_path):
    made = [jobs.create(services.db, spec, name=name).id for name in ("=1+1", '../<img src="x">,\n')]
    report(services.db, made, {1: -0.5, 300: None, 301: 1e300, 2**40: 7.0})
    table = list(csv.reader(io.StringIO(http.get("/v1/curves", params={"job": made, "format": "csv"}).text)))
    assert table[0] == ["job_id", "job_name", "name", "step", "time", "value"]
    assert table[1] == [made[0], "'=1+1", MAIN, "1", "2001-09-09T01:46:41.000000Z", "-0.5"]
    assert table[5][:2] == [made[1], '../<img src="x">,\n']
    assert [row["job_id"] for row in ok(http.get("/v1/curves", params={"job": made, "max_points": 1}))["data"]] == made
    problem(http.get("/v1/curves", params={"job": [*made, "job_x"]}), 404)

    download = http.get("/v1/curves", params={"job": made, "format": "tensorboard"})
    zipfile.ZipFile(io.BytesIO(download.content)).extractall(tmp_path)
    assert {folder.name for folder in tmp_path.iterdir()} == {f"1-1-{made[0]}", f"img-src-x-{made[1]}"}
    (file,) = (tmp_path / f"1-1-{made[0]}").iterdir()
    assert http.get(f"/v1/jobs/{made[0]}/curves", params={"format": "tensorboard"}).content == file.read_bytes()
    scalars = EventAccumulator(str(file.parent)).Reload().Scalars(MAIN)
    assert [(each.step, each.wall_time) for each in scalars] == [(n, 1e9 + n % 1000) for n in (1, 300, 301, 2**40)]
    assert [each.value for each in scalars] == pytest.approx([-0.5, math.nan, math.inf, 7], nan_ok=True)


def test_the_stream_of_all_jobs_resumes_with_each_jobs_latest_state(services, http, spec):
    db = services.db
    with closing(Stream(http, "/v1/events")) as stream:
        assert stream.next() == ("reset", {})
        first = jobs.create(db, spec).id
        assert stream.next() == ("job", ok(http.get(f"/v1/jobs/{first}")))
    second = jobs.create(db, spec).id
    report(db, [second], {5: 1.0})
    jobs.cancel(db, second)
    jobs.delete(db, first)
    with closing(Stream(http, "/v1/events", stream.last)) as stream:
        assert stream.next() == ("job", ok(http.get(f"/v1/jobs/{second}")))
        assert stream.next() == ("deleted", {"id": first})
    with closing(Stream(http, "/v1/events", 10**17)) as stream:
        assert stream.next() == ("reset", {})
    assert problem(http.get("/v1/events", headers={"Last-Event-ID": "x"}), 422)["field"] == "Last-Event-ID"


@pytest.mark.parametrize("following", ["one job", "many jobs", "all jobs"])
def test_200_streams_share_their_queries(services, http, spec, following):
    db, statements, me = services.db, [], threading.current_thread()
    with db.write(durable=False) as connection:
        made = [jobs.add(db, connection, spec).id for _ in range(200 if following == "many jobs" else 1)]

    def count(_connection, _cursor, statement, *_):
        # Looking for news goes by the clock, so only what happens once there is some can be counted exactly.
        if threading.current_thread() is not me:
            statements.append("poll" if statement.startswith(polls) else "read")

    polls = ("SELECT jobs.id, jobs.number, jobs.last_event", "SELECT (SELECT", "SELECT pg_", "SELECT changes")
    with ExitStack() as stack:
        places = [("/v1/events",) if following == "all jobs" else (f"/v1/jobs/{job_id}/events",) for job_id in made]
        streams = [stack.enter_context(closing(Stream(http, *places[n % len(made)]))) for n in range(200)]
        assert {stream.next()[0] for stream in streams} == {"reset" if following == "all jobs" else "status"}
        sa.event.listen(db.engine, "before_cursor_execute", count)
        stack.callback(sa.event.remove, db.engine, "before_cursor_execute", count)
        report(db, made, {7: 1.0})
        assert {stream.next()[1]["steps"] for stream in streams} == {7}
    assert 1 <= statements.count("read") <= 2
    assert len(statements) < 200
    wait_for(lambda: not (services.feed._listeners or services.events._waiters))


def test_a_reader_that_takes_nothing_holds_only_the_latest_of_a_few_jobs(services, spec, monkeypatch):
    db = services.db
    made = [jobs.create(db, spec).id for _ in range(4)]
    monkeypatch.setattr(changes, "MOST", 3)

    async def scenario():
        feed = JobFeed(db)
        stream = feed.stream(None)
        await anext(stream)
        (listener,) = feed._listeners

        async def change(job_ids, step):
            report(db, job_ids, {step: 0.0})
            while listener.news is not None and f'"steps":{step},' not in listener.news.get(job_ids[0], " -")[1]:
                feed._arrival.set()
                await asyncio.sleep(0.01)

        for step in (1, 2, 3):
            await change(made[:2], step)
        assert [data["steps"] for data in map(strict_json, (text for _, text in listener.news.values()))] == [3, 3]
        await change(made[2:], 4)
        assert listener.news is None
        assert b"event: reset" in await anext(stream)

    asyncio.run(scenario())


def test_a_listed_origin_reads_answers_and_errors_but_needs_the_key(services, http, spec):
    asking = {"Origin": ORIGIN, "Access-Control-Request-Method": "DELETE", "Authorization": ""}
    allowed = http.options("/v1/jobs/x", headers=asking | {"Access-Control-Request-Headers": "authorization"})
    assert (allowed.status_code, allowed.headers["Access-Control-Allow-Headers"]) == (200, "authorization")
    broken = jobs.create(services.db, {"total_steps": 1}).id
    answers = {
        200: http.get("/v1/jobs?q=nothing", headers={"Origin": ORIGIN}),
        401: http.get("/v1/jobs", headers={"Origin": ORIGIN, "Authorization": ""}),
        404: http.post("/v1/policies/x/act", json={"observation": 0}, headers={"Origin": ORIGIN}),
        422: http.get("/v1/jobs?sort=x", headers={"Origin": ORIGIN}),
        500: http.get(f"/v1/jobs/{broken}", headers={"Origin": ORIGIN, "Connection": "close"}),
    }
    jobs.delete(services.db, broken)
    for status, answer in answers.items():
        assert (answer.status_code, answer.headers["Access-Control-Allow-Origin"]) == (status, ORIGIN)
    for other in ("http://dash.test", "https://dash.test:8443", "https://dash.test.other.test", "null"):
        for method in ("GET", "OPTIONS"):
            refusal = http.request(method, "/v1/jobs", headers=asking | {"Origin": other})
            assert "PGENGINE_CORS_ORIGINS" in problem(refusal, 403)["detail"]
            assert "Access-Control-Allow-Origin" not in refusal.headers


@pytest.mark.parametrize("origin", ["*", "null", "dash.test", "https://dash.test/page", "https://*.test"])
def test_what_is_no_origin_stops_the_start(origin):
    with pytest.raises(StartupError, match="PGENGINE_CORS_ORIGINS"):
        check_exposure(Settings(cors_origins=origin), "127.0.0.1")


def test_an_abandoned_wait_stops_waiting(services, http, spec):
    request = f"GET /v1/jobs/{jobs.create(services.db, spec).id}?wait=3600 HTTP/1.1\r\n"
    with socket.create_connection((http.base_url.host, http.base_url.port)) as caller:
        caller.sendall(f"{request}Host: localhost\r\nAuthorization: Bearer {KEY}\r\n\r\n".encode())
        wait_for(lambda: services.unfinished._waiters)
    wait_for(lambda: not services.unfinished._waiters)
