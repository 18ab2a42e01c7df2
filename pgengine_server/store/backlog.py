"""How much work may wait. What has been accepted is never turned away, so only submissions ask."""

import sqlalchemy as sa

from pgengine_server.settings import Settings
from pgengine_server.store.database import Database
from pgengine_server.store.errors import Full
from pgengine_server.store.tables.core import jobs
from pgengine_server.store.tables.experiments import experiments

_QUEUED = sa.select(sa.func.count()).where(jobs.c.status == "queued")
_RUNNING = sa.select(sa.func.count()).where(experiments.c.status == "running")


def require_room(db: Database, settings: Settings, *, for_experiment: bool = False) -> None:
    with db.read() as connection:
        if connection.execute(_QUEUED).scalar_one() >= (most := settings.max_queued_jobs):
            raise Full(f"{most} jobs are queued, which is PGENGINE_MAX_QUEUED_JOBS; wait, or cancel some")
        if for_experiment and connection.execute(_RUNNING).scalar_one() >= (most := settings.max_running_experiments):
            raise Full(
                f"{most} experiments are running, which is PGENGINE_MAX_RUNNING_EXPERIMENTS; wait, or cancel some"
            )
