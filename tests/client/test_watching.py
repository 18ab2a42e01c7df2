"""Watching through the client and the command, against a real server."""

import csv
from contextlib import closing

import pytest
from PIL import Image

from pgengine_client import ApiError
from tests.client.commands import run, table
from tests.server.calls import TINY


def test_a_job_is_followed_found_and_saved(client, tmp_path):
    with closing(client.changes()) as changes:
        assert next(changes).type == "reset"
        job_id = client.submit(**TINY, name="=1+1")["id"]
        ended = next(data for _, data in changes if data["id"] == job_id and data["status"] == "succeeded")
    assert list(client.jobs(id=[job_id])) == [ended]
    assert list(client.jobs(id=[])) == []
    assert job_id in run("jobs", "--search", "=1+1", "--sort", "score", "--ascending")
    assert ["eval/score", "4", "512"] in [row[:3] for row in table("curves", job_id, "--list")]
    assert run("curves", job_id, "eval/score", "--min-step", 200, "--max-step", 400).count("eval/score") == 2
    with client.save_curves(job_id, tmp_path / "curves.csv", "eval/score", max_points=1).open() as file:
        assert [(row["job_name"], row["step"]) for row in csv.DictReader(file)] == [("'=1+1", "512")]
    run("tensorboard", job_id, "--logdir", tmp_path)
    assert (tmp_path / f"1-1-{job_id}" / f"events.out.tfevents.0.{job_id}").stat().st_size > 1000


def test_a_failure_is_explained(client):
    job = client.wait(client.submit(**TINY | {"environment": "Diverging-v0"})["id"])
    first = client.findings(job["id"])[0]
    assert (first["code"], first["severity"]) == ("diverged", "error")
    assert "learning_rate" in run("findings", job["id"])


def test_an_episode_is_saved_as_an_animation(client, job, tmp_path):
    run("play", job["id"], "--seed", 0, "--max-steps", 6, "-o", tmp_path / "episode.gif")
    with Image.open(tmp_path / "episode.gif") as image:
        assert image.size == (600, 400)
        assert image.n_frames > 2


def test_an_environment_that_crashes_leaves_the_worker_answering(client):
    job = client.train(**TINY | {"environment": "Crashing-v0", "total_steps": 64})
    with pytest.raises(ApiError, match="environment: it was killed by signal 9"):
        client.play(job["id"], environment={"id": "Crashing-v0", "max_episode_steps": 300}, render=False)
    assert client.policy_table(job["id"])["rows"] == []
    corridor = client.train("pgengine/ShortCorridor-v0", "reinforce", total_steps=500, seed=0)
    assert run("table", corridor["id"]).splitlines()[1].endswith("0.41 0.59")
