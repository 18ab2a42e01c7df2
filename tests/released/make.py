"""Makes this release's fixtures: python -m tests.released.make

Run it once for each release. The folders of earlier releases are never changed.
"""

import json
import lzma
import shutil
import socket
import sqlite3
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import numpy as np

from pgengine_client import Client
from pgengine_server.store import backups, jobs, keys
from tests.server.harness import ROOT, deployment, wait_for

SMALL = {"seed": 0, "total_steps": 256, "eval_freq": 128, "log_freq": 64, "n_eval_episodes": 2}
ON_POLICY = {"n_envs": 1, "n_steps": 64, "batch_size": 64, "n_epochs": 2, "net_arch": [8], "learning_rate": 0.01}
REPLAY = {"net_arch": [8], "buffer_size": 1000, "learning_starts": 64, "batch_size": 16, "learning_rate": 0.01}
TEXT = {
    "type": "text",
    "model": {"vocabulary": 260, "positions": 16, "width": 8, "layers": 1, "heads": 2},
    "max_new_tokens": 4,
    "rewards": [{"type": "chrf"}],
}
PROMPTS = [{"prompt": f"{a} {b}", "reference": f"{b} {a}"} for a in "abcd" for b in "abcd"]


def requests(prompts):
    yield "on_policy", "CartPole-v1", "ppo", {"hyperparameters": ON_POLICY}
    yield "replay", "Pendulum-v1", "sac", {"hyperparameters": REPLAY}
    yield "recurrent", "CartPole-v1", "ppo", {"hyperparameters": ON_POLICY | {"recurrent": "gru"}}
    yield "text", TEXT, "mle", {"dataset": prompts, "hyperparameters": {"learning_rate": 0.05, "batch_size": 16}}


def queried(client, job):
    """A query, and the part of its answer that must stay the same."""
    if job["observation_space"] is None:
        query = {"prompt": "a b", "deterministic": True}
        answer = client.generate(job["policy_id"], **query)
        return {"query": query, "answer": {name: answer[name] for name in ("token_ids", "log_probs")}}
    observations = np.random.default_rng(0).normal(size=(4, *job["observation_space"]["shape"])).round(2).tolist()
    answer = client.act_batch(job["policy_id"], observations, deterministic=True)
    shown = "probabilities" if answer["probabilities"] else "actions"
    return {"query": {"observations": observations, "deterministic": True}, "answer": {shown: answer[shown]}}


def fill(client, scratch, folder):
    (scratch / "prompts.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in PROMPTS))
    trained = {}
    for name, environment, algorithm, fields in requests(client.upload_dataset(scratch / "prompts.jsonl")["id"]):
        job = client.train(environment, algorithm, name=name, **SMALL | fields)
        if name != "text":  # a server takes no language model's file; the database has that one
            client.download(job["id"], folder / f"{name}.safetensors")
        trained[name] = {"id": job["id"], "policy_id": job["policy_id"], "steps": job["steps"]} | queried(client, job)
    policy = trained["on_policy"]["policy_id"]
    client.deploy("balancer", policy, logging={"reward_wait_seconds": 2})
    decided = client.act_batch("balancer", trained["on_policy"]["query"]["observations"])["decision_ids"]
    assert set(client.reward_batch("balancer", [{"decision_id": each, "reward": 1.5} for each in decided])) == {
        "counted"
    }
    wait_for(lambda: client.decision("balancer", decided[0])["settled"])
    request = {"environment": "CartPole-v1", "algorithm": "ppo", "hyperparameters": ON_POLICY, "total_steps": 64}
    experiment = client.run_experiment(request, seeds=2, seed=0)
    return {
        "jobs": trained,
        "dataset": client.record(policy, total_steps=50, seed=0)["dataset_id"],
        "decisions": decided,
        "experiment": {"id": experiment["id"], "scores": experiment["result"]["scores"]},
    }


def main():
    folder = Path(__file__).with_name(version("pgengine"))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with (
        tempfile.TemporaryDirectory() as scratch,
        deployment("embedded", Path(scratch), inference_timeout_seconds=200) as site,
    ):
        server = site.serve()
        with Client(server.url) as client:
            expected = fill(client, Path(scratch), folder)
        assert server.stop() == 0
        for job in expected["jobs"].values():  # with no worker, this pauses each at a known step
            jobs.pause(site.db, jobs.resume(site.db, job["id"], job["steps"] + 128).id)
        expected["key"] = keys.create(site.db, "opens this fixture and nothing else", ["admin"])[1]
        backups.back_up(site.settings, file := Path(scratch, "backup"))
        with closing(sqlite3.connect(file)) as database:
            database.execute("VACUUM")  # free pages still hold the workers' host name
        data = file.read_bytes()
    for content in (data, *(path.read_bytes() for path in folder.iterdir())):
        host = socket.gethostname()
        private = [scratch, str(ROOT), f"{Path.home()}/", *([host] if len(host) > 4 else [])]  # less is found by chance
        assert not [text for text in private if text.encode() in content]
    (folder / "pgengine.db.xz").write_bytes(lzma.compress(data))
    (folder / "expected.json").write_text(f"{json.dumps(expected, indent=1)}\n")


if __name__ == "__main__":
    main()
