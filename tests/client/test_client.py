import contextlib
import pickle
import socket
import socketserver
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import numpy as np
import pytest

import pgengine
import pgengine_client
from pgengine_client import ApiError, Client, ClientError, JobFailed, Unreachable
from tests.server.calls import ENDLESS, OBSERVATION, TINY
from tests.server.harness import ROOT, free_port, wait_for


@contextlib.contextmanager
def unreliable(url, *budgets):
    """A client whose nth connection breaks after budgets[n] bytes of reply; later ones hold."""
    remaining = list(budgets)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            budget = remaining.pop(0) if remaining else 10**9
            with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as server:
                threading.Thread(target=self.forward, args=(server,), daemon=True).start()
                while budget >= 0 and (data := server.recv(65536)):
                    self.request.sendall(data[:budget])
                    budget -= len(data)

        def forward(self, server):
            with contextlib.suppress(OSError):
                while data := self.request.recv(65536):
                    server.sendall(data)
                server.shutdown(socket.SHUT_RDWR)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        try:
            with Client(f"http://127.0.0.1:{relay.server_address[1]}") as client:
                yield client
        finally:
            relay.shutdown()
    assert not remaining


def test_the_types_list_the_fields_that_the_server_sends(client, job):
    recording = client.record(job["id"], total_steps=1)
    analysis = client.analyze(environment="pgengine/Bandit-v0", estimates=2, critic_batches=2)
    assert job.keys() & recording.keys() & analysis.keys() == pgengine_client.Job.__required_keys__
    assert job.keys() | {"policy", "dataset_id", "result"} == pgengine_client.Job.__annotations__.keys()
    sent = {
        "Dataset": client.dataset(recording["dataset_id"]),
        "Evaluation": job["evaluation"],
        "CurvePoint": client.curves(job["id"])[0],
        "Checkpoint": client.checkpoints(job["id"])[0],
        "Policy": client.policy(job["id"]),
        "Answer": client.act(job["id"], OBSERVATION),
        "BatchAnswer": client.act_batch(job["id"], [OBSERVATION]),
    }
    for name, value in sent.items():
        typed = getattr(pgengine_client, name)
        assert typed.__required_keys__ <= value.keys() <= typed.__annotations__.keys(), name


def test_arrays_are_taken_as_they_are(client, job, tmp_path):
    observations = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)
    policy = pgengine.load(client.download(job["id"], tmp_path / "policy"))
    expected = [policy.act(row, deterministic=True) for row in observations]
    assert client.act_batch(job["id"], observations, deterministic=True)["actions"] == expected
    assert client.act(job["id"], list(observations[0]), deterministic=True)["action"] == expected[0]
    assert client.act(job["id"], observations[0], action_mask=np.array([False, True]))["action"] == 1


def test_the_client_loads_neither_numpy_nor_the_server():
    code = "import pgengine_client, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pydantic", "pgengine", "pgengine_server"} & set(loaded)


def test_an_error_carries_the_problems_fields(client, job):
    with pytest.raises(ApiError, match="did you mean 'gamma'") as caught:
        client.submit("CartPole-v1", "ppo", hyperparameters={"gama": 0.9})
    error = pickle.loads(pickle.dumps(caught.value))  # as from a process pool
    assert (error.status, error.field, error.suggestion) == (422, "hyperparameters.gama", "gamma")
    with pytest.raises(ApiError, match="observation: expected finite numbers"):
        client.act(job["id"], np.full(4, np.nan))
    with pytest.raises(ApiError, match="there is no job"):
        client.delete(f"{job['id']}?")


def test_a_failed_job_raises_with_its_cause(client):
    with pytest.raises(JobFailed, match="NaN") as caught:
        client.train(**TINY | {"environment": "Diverging-v0"})
    assert caught.value.job["error"]["step"] > 0


def test_a_job_is_steered(client):
    job_id = client.submit(**ENDLESS)["id"]
    with pytest.raises(TimeoutError):
        client.wait(job_id, timeout=0.1)
    client.pause(job_id)
    wait_for(lambda: client.job(job_id)["status"] == "paused")
    assert [job["id"] for job in client.jobs(status="paused")] == [job_id]
    assert client.resume(job_id, total_steps=10**13)["total_steps"] == 10**13
    client.cancel(job_id)
    assert client.wait(job_id)["status"] == "cancelled"
    client.delete(job_id)
    assert job_id not in [job["id"] for job in client.jobs()]


def test_jobs_are_fetched_across_pages(client, job):
    made = [client.train(**TINY)["id"] for _ in range(2)]
    listed = [each["id"] for each in client.jobs(page_size=1)]
    assert listed[:2] == made[::-1]
    assert listed == [each["id"] for each in client.jobs()]


def test_a_submission_whose_reply_is_lost_makes_one_job(site, client):
    with unreliable(site.url, 0, 20) as flaky:
        job = flaky.train(**TINY, name="sent three times")
    assert [each["id"] for each in client.jobs() if each["name"] == "sent three times"] == [job["id"]]


def test_a_broken_stream_loses_and_repeats_nothing(site, client, job):
    events = list(client.events(job["id"]))
    assert events[-1].data["status"] == "succeeded"
    with unreliable(site.url, 700, 0, 1500) as flaky:
        assert list(flaky.events(job["id"])) == events
    assert list(client.events(job["id"], after=2)) == events[2:]


def test_a_broken_download_leaves_the_file_as_it_was(site, client, job, tmp_path):
    (tmp_path / "policy").write_text("earlier")
    with (
        unreliable(site.url, 500) as flaky,
        Client(flaky.url, patience=0) as impatient,
        pytest.raises(Unreachable),
    ):
        impatient.download(job["id"], tmp_path / "policy")
    assert (tmp_path / "policy").read_text() == "earlier"


def test_errors_keep_secrets_out():
    with pytest.raises(Unreachable) as caught:
        Client(f"http://me:secret@127.0.0.1:{free_port()}", "secret").job("job_x")
    assert "secret" not in str(caught.value)
    with pytest.raises(ClientError) as caught:
        Client(api_key="sec\nret")
    assert "sec" not in str(caught.value)


def test_the_example_balances_the_pole(client):
    output = subprocess.check_output([sys.executable, ROOT / "examples/balance_cartpole.py"], text=True)
    assert "500 of 500" in output


def test_a_job_succeeds_at_the_first_checkpoint_with_its_target_score_and_can_go_on(client):
    job = client.train("CartPole-v1", "ppo", target_score=100, eval_freq=256, seed=0)
    *earlier, last = (each["evaluation"]["score"] for each in client.checkpoints(job["id"]))
    assert max(earlier) < 100 <= last
    assert (job["status_reason"], job["steps"]) == ("reached its target score", 256 * (len(earlier) + 1))
    client.resume(job["id"])
    assert client.wait(job["id"])["steps"] > job["steps"]
