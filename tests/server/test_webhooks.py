"""Webhooks on both databases, against a receiver in this process."""

import threading
from contextlib import suppress

import pytest
import standardwebhooks
from fastapi.testclient import TestClient

from pgengine_server.api.app import create_app
from pgengine_server.api.services import Services
from pgengine_server.settings import Settings
from pgengine_server.store import jobs, leases, webhooks
from pgengine_server.store.tables.webhooks import deliveries
from pgengine_server.worker import courier
from tests.server.calls import ok, problem
from tests.server.harness import deployment, together, wait_for
from tests.server.stored import SPEC


@pytest.fixture(scope="module", params=["embedded", "postgres"])
def shared(request, tmp_path_factory):
    with deployment(request.param, tmp_path_factory.mktemp("webhooks"), outgoing_hosts="127.0.0.1") as site:
        assert site.db
        services = Services(site.settings)
        with TestClient(create_app(services), base_url="http://localhost") as site.http:
            yield site
        services.close()


@pytest.fixture
def site(shared):
    yield shared
    for webhook in webhooks.every(shared.db):
        assert shared.http.delete(f"/v1/webhooks/{webhook.id}").status_code == 204


def add(site, url, **more):
    return ok(site.http.post("/v1/webhooks", json={"url": url} | more), 201)


def pinged(site, url):
    webhook = add(site, url)
    ok(site.http.post(f"/v1/webhooks/{webhook['id']}/ping"), 202)
    return webhook


def log(site, webhook):
    return ok(site.http.get(f"/v1/webhooks/{webhook['id']}/deliveries"))["data"]


def deliver(site, webhook, settings=None):
    courier.Courier(site.db, settings or site.settings, threading.Event()).deliver(webhook["id"])
    return log(site, webhook)


def make_due(site):
    with site.db.write() as connection:
        connection.execute(deliveries.update().filter_by(status="pending").values(next_attempt_at=site.db.now(-1)))


def test_a_jobs_end_is_told_and_signed(site, receiver):
    webhook, failures = add(site, f"{receiver.url}/204"), add(site, f"{receiver.url}/204", events=["job.failed"])
    job = jobs.create(site.db, SPEC, name="Zoë")
    jobs.pause(site.db, job.id)
    jobs.cancel(site.db, job.id)
    [delivery] = deliver(site, webhook)
    [(_, headers, body)] = receiver.received
    message = standardwebhooks.Webhook(webhook["secret"]).verify(body, headers)
    assert (message["type"], message["data"]["id"], message["data"]["name"]) == ("job.cancelled", job.id, "Zoë")
    assert (delivery["id"], delivery["status"], delivery["payload"]) == (headers["webhook-id"], "delivered", message)
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        standardwebhooks.Webhook(failures["secret"]).verify(body, headers)
    assert not log(site, failures)

    jobs.resume(site.db, job.id)
    while leases.claim(site.db, site.settings, "worker"):  # a lost worker costs only part of an attempt
        leases.recover(site.db, Settings(max_attempts=1), ["worker"])
    assert [each["payload"]["data"]["error"]["code"] for each in log(site, failures)] == ["worker_lost"]


def test_nothing_is_told_of_an_end_that_was_rolled_back(site, receiver):
    webhook, job = add(site, receiver.url), jobs.create(site.db, SPEC)
    with suppress(KeyboardInterrupt), site.db.write() as connection:
        jobs.move(site.db, connection, jobs.find(connection, job.id, lock=True), "failed")
        raise KeyboardInterrupt
    jobs.delete(site.db, job.id)
    assert not log(site, webhook)


def test_the_secret_is_shown_once(site, receiver):
    webhook = pinged(site, receiver.url)
    for path in ("", f"/{webhook['id']}", f"/{webhook['id']}/deliveries"):
        assert webhook["secret"] not in str(ok(site.http.get(f"/v1/webhooks{path}")))


@pytest.mark.parametrize("status", [500, 307])
def test_a_refusal_is_retried_for_a_day_and_no_redirect_is_followed(site, receiver, status):
    webhook, waits = pinged(site, f"{receiver.url}/{status}"), []
    while deliver(site, webhook)[0]["status"] == "pending":
        [delivery] = webhooks.log(site.db, webhook["id"]).data
        waits.append((delivery.next_attempt_at - delivery.last_attempt_at).total_seconds())
        make_due(site)
    [delivery] = log(site, webhook)
    assert (delivery["status"], delivery["attempts"], delivery["error"]) == ("failed", 11, f"answered {status}")
    assert 23 < sum(waits) / 3600 < 25
    assert {(path, headers["webhook-id"]) for path, headers, _ in receiver.received} == {(f"/{status}", delivery["id"])}


def test_one_worker_takes_a_delivery_and_another_if_it_dies(site, receiver):
    webhook = pinged(site, f"{receiver.url}/200")
    [lost] = filter(None, together(lambda: webhooks.claim(site.db, webhook["id"], 60)))
    make_due(site)
    deliver(site, webhook)
    webhooks.settle(site.db, lost, "a late word from the first")
    assert [(each["status"], each["attempts"], each["error"]) for each in log(site, webhook)] == [
        ("delivered", 2, None)
    ]


def test_an_answer_without_end_holds_nothing_up(site, receiver, monkeypatch):
    assert deliver(site, pinged(site, f"{receiver.url}/endless"))[0]["status"] == "delivered"
    monkeypatch.setattr(courier, "ATTEMPT_SECONDS", 0.2)
    assert deliver(site, pinged(site, f"{receiver.url}/drip"))[0]["error"] == "no answer within 0.2 seconds"


def test_a_slow_receiver_delays_no_other(site, receiver):
    slow, quick = pinged(site, f"{receiver.url}/drip"), pinged(site, f"{receiver.url}/200")
    courier.Courier(site.db, site.settings, threading.Event()).look()
    wait_for(lambda: log(site, quick)[0]["status"] == "delivered")
    assert log(site, slow)[0]["error"] is None
    receiver.closing.set()
    wait_for(lambda: log(site, slow)[0]["error"])


def test_only_listed_hosts_are_called_and_through_no_proxy(site, receiver, monkeypatch):
    for url in (f"http://localhost:{receiver.server_port}", receiver.url.replace("//", "//me:secret@"), "127.0.0.1"):
        assert problem(site.http.post("/v1/webhooks", json={"url": url}), 422)["field"] == "url"
    webhook = pinged(site, f"{receiver.url}/200")
    assert "PGENGINE_OUTGOING_HOSTS" in deliver(site, webhook, Settings(outgoing_hosts=()))[0]["error"]
    monkeypatch.setenv("http_proxy", receiver.url)  # a proxy would be sent the whole URL as the path
    monkeypatch.setenv("no_proxy", "")
    make_due(site)
    deliver(site, webhook)
    assert [path for path, *_ in receiver.received] == ["/200"]


def test_the_log_and_the_webhooks_are_bounded(site, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "KEPT_DELIVERIES", 2)
    monkeypatch.setattr(webhooks, "MOST_WEBHOOKS", 1)
    webhook = add(site, f"{receiver.url}/200")
    made = [webhooks.ping(site.db, webhook["id"]).id for _ in range(5)]
    assert [each["id"] for each in deliver(site, webhook)] == made[:2:-1]
    assert [headers["webhook-id"] for _, headers, _ in receiver.received] == made
    problem(site.http.post("/v1/webhooks", json={"url": receiver.url}), 409)
