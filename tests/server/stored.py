"""Jobs in the store, with the test in a worker's place."""

import sqlalchemy as sa

from pgengine_server.settings import Settings
from pgengine_server.store import blobs, jobs, leases
from pgengine_server.store.reports import NewCheckpoint, Progress

SPEC = {"total_steps": 100, "algorithm": "ppo", "environment": {"id": "CartPole-v1"}}


def claim(db, **settings):
    return leases.claim(db, Settings(**settings), "worker")


def started(db, **settings):
    jobs.create(db, SPEC)
    return claim(db, **settings)


def lose_worker(db, **settings):
    [job] = leases.recover(db, Settings(**settings), ["worker"])
    return job


def pieces(data):
    return [row["data"] for row in blobs.split(data)]


def files(lease):
    return {name: b"".join(blob) for name, blob in lease.inputs().files.items()}


def progress(step, *, state=None, policy=None):
    evaluation = {"score": step}
    details = {"info": {}} | dict.fromkeys(("evaluation", "greedy", "sampled", "confirmed"), evaluation)
    saved = [NewCheckpoint(step, details, str(hash(policy)), [policy])] if policy else []
    return Progress(step, points=[("loss", step, 0.0, 1 / step)], checkpoints=saved, state=state and pieces(state))


def count(db, table):
    with db.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))
