"""An environment that misbehaves while it is watched."""

import gymnasium
import orjson
import psutil
import pytest

import pgengine
from pgengine.errors import InvalidInput
from pgengine_server.store import blobs, tables
from pgengine_server.store.queries import Request
from pgengine_server.worker import playing
from tests.server import faulty_envs
from tests.server.harness import ROOT, deployment


@pytest.fixture
def play(tmp_path, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Hanging-v0", faulty_envs.REGISTRY["Hanging-v0"])
    small = {"n_envs": 1, "n_steps": 8}
    policy = pgengine.train("Hanging-v0", "a2c", hyperparameters=small, total_steps=8, n_eval_episodes=1).policy
    monkeypatch.setenv("PGENGINE_ENV_MODULES", faulty_envs.__name__)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    with deployment("embedded", tmp_path) as site:
        with site.db.write() as connection:
            connection.execute(tables.core.chunks.insert(), blobs.split(policy.to_bytes(), blob="policy"))

        def play(name, **settings):
            query = {"request": {"environment": {"id": name, "max_episode_steps": 300}, "render": False}}
            request = Request("play", "policy", orjson.dumps(query))
            return playing.play(site.db, site.settings.model_copy(update=settings), request)

        yield play


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("Hanging-v0", {"inference_timeout_seconds": 5}, "it hung"),
        ("Hanging-v0", {"max_job_memory_bytes": 2**20}, "more memory"),
        ("Raising-v0", {"inference_timeout_seconds": 200}, "it raised RuntimeError.*the simulator said"),
    ],
)
def test_a_fault_is_named_and_leaves_no_process(play, name, settings, message):
    before = psutil.Process().children()
    with pytest.raises(InvalidInput, match=message):
        play(name, **settings)
    assert set(psutil.Process().children()) <= set(before)
