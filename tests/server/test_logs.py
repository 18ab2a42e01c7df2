"""What is logged, and that no secret is."""

import json
import logging
import os

import pytest

from pgengine_server import logs
from pgengine_server.settings import Settings
from pgengine_server.store import keys
from tests.server.calls import OBSERVATION, TINY, connect, finish, ok, problem
from tests.server.harness import deployment
from tests.server.in_process import bearer, serving, stored_policy

KEY, PASSWORD = "a-key-for-this-test", "a-password-for-this-test"


@pytest.fixture
def configure(capsys):
    root = logging.getLogger()
    before = root.handlers[:], root.level
    yield lambda **settings: logs.configure(Settings(**settings), "api")
    root.handlers[:], root.level = before
    logging.getLogger("pgengine_server").setLevel(logging.NOTSET)
    logging.captureWarnings(False)


def lines(text):
    return [json.loads(line) for line in text.splitlines() if line.startswith("{")]


@pytest.mark.parametrize("form", ["json", "text"])
def test_a_secret_that_a_library_quotes_is_blanked(configure, capsys, form):
    configure(
        log_format=form, api_key=KEY, database_url='postgresql://me:pass%40"word@db/x', broker_url="amqp://a:b@mq"
    )
    told = [KEY, 'pass@"word', 'pass%40"word', "a:b", "pgk_" + "ab" * 32, "whsec_c2VjcmV0+/="]
    with logs.bound(job_id="job_1"):
        error = ValueError(f"cannot reach amqp://a:b@mq: {' '.join(told[:3] + told[4:])}")
        logging.getLogger("kombu").error("lost %s", error, exc_info=error, extra={"cause": str(error)})
    logging.getLogger("httpx").info("a URL")
    output = capsys.readouterr().err
    assert not [secret for secret in [*told, "word", "a URL"] if secret in output]
    assert "job_1" in output
    assert "cannot reach amqp://***@mq" in output
    if form == "json":
        assert json.loads(output).keys() == {"event", "timestamp", "level", "process", "job_id", "cause", "exception"}


def test_a_request_has_an_id_in_its_answer_and_its_lines_and_a_query_has_no_line(embedded, configure, capsys):
    policy = stored_policy(embedded)
    key, token = keys.create(embedded.db, "ci", ["train"])
    configure(log_format="json")
    with serving(embedded, bearer(token)) as http:
        act = http.post(f"/v1/policies/{policy}/act", json={"observation": OBSERVATION})
        odd = [http.get("/v1/jobs", headers={"X-Request-Id": text}) for text in ("a b", "x" * 200)]
        answers = [act, *odd, http.get("/v2", headers=bearer("wrong")), http.get("/")]
        assert len({each.headers["X-Request-Id"] for each in answers if "req_" in each.headers["X-Request-Id"]}) == 5
        assert capsys.readouterr().err == ""
        job_id = ok(http.post("/v1/jobs", json=TINY, headers={"X-Request-Id": "mine"}), 201)["id"]
        with embedded.db.write() as connection:
            connection.exec_driver_sql("UPDATE jobs SET spec = '{}'")
        failure = http.get(f"/v1/jobs/{job_id}")
        problem(failure, 500)
    made, failed = lines(capsys.readouterr().err)
    assert made.items() >= {"request_id": "mine", "job_id": job_id, "key_id": key.id, "status": 201}.items()
    assert failed.items() >= {"request_id": failure.headers["X-Request-Id"], "job_id": job_id, "level": "error"}.items()
    assert "Traceback" in failed["exception"]


def test_no_secret_reaches_an_environment_a_log_an_error_or_a_job(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {name: value for name, value in os.environ.items() if "_TEST_" not in name})
    os.environ["PGPASSWORD"] = PASSWORD
    database = f"sqlite:///{tmp_path}/{PASSWORD}.db"
    settings = {"api_key": KEY, "database_url": database, "env_modules": "tests.server.leaky_envs", "max_attempts": 1}
    with deployment("embedded", tmp_path, log_level="debug", outgoing_hosts="hooks.test", **settings) as site:
        server, token, policy = site.serve(), keys.create(site.db, "ci", ["admin"])[1], stored_policy(site)
        seen = []
        with connect(server, headers=bearer(token), event_hooks={"response": [seen.append]}) as http:
            job = finish(http, ok(http.post("/v1/jobs", json=TINY | {"environment": "Leaky-v0"}), 201)["id"])
            assert "no step with" in job["error"]["message"]
            played = http.post(f"/v1/policies/{policy}/play", json={"environment": "Leaky-v0", "render": False})
            assert "no step with" in problem(played, 422)["detail"]
            secret = ok(http.post("/v1/webhooks", json={"url": "http://hooks.test/"}), 201)["secret"]
            seen.pop()
            problem(http.post("/v1/webhooks", json={"url": f"http://me:{PASSWORD}@hooks.test/"}), 422)
            problem(http.get("/v1/jobs", params={"api_key": KEY}, headers=bearer(KEY + "x")), 401)
            for path in ("/v1/webhooks", "/v1/jobs", f"/v1/jobs/{job['id']}/events", "/metrics", "/health"):
                http.get(path).raise_for_status()
        server.stop()
    everything = server.output + "".join(f"{each.headers} {each.text}" for each in seen)
    assert server.output.count("variables:") >= 3  # the probe, the trainer and the player
    assert not [each for each in (KEY, PASSWORD, token, secret) if each in everything]
    about_job = {line["process"] for line in lines(server.output) if line.get("job_id") == job["id"]}
    assert about_job == {"api", "training", "trainer"}
