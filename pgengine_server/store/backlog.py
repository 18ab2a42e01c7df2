"""How much work may wait. What has been accepted is never turned away, so only submissions ask."""

import sqlalchemy as sa

from pgengine_server.settings import Settings
from pgengine_server.store.database import Database
from pgengine_server.store.errors import Full
from pgengine_server.store.tables.core import jobs
from pgengine_server.store.tables.experiments import experiments


def require_room(db: Database, settings: Settings, *, for_experiment: bool = False) -> None:
    def reached(table: sa.Table, status: str, limit: int) -> bool:
        return connection.execute(sa.select(sa.func.count()).where(table.c.status == status)).scalar_one() >= limit

    with db.read() as connection:
        if reached(jobs, "queued", most := settings.max_queued_jobs):
            raise Full(f"{most} jobs are queued, which is PGENGINE_MAX_QUEUED_JOBS; wait, or cancel some")
        if for_experiment and reached(experiments, "running", most := settings.max_running_experiments):
            raise Full(
                f"{most} experiments are running, which is PGENGINE_MAX_RUNNING_EXPERIMENTS; wait, or cancel some"
            )
