"""Experiments and their trials. Every write locks the experiment's row first, and only then a job's."""

from collections.abc import Collection

import sqlalchemy as sa

from pgengine_server.store.database import Database
from pgengine_server.store.tables.experiments import experiments


def statuses(db: Database, experiment_ids: Collection[str]) -> dict[str, str]:
    query = sa.select(experiments.c.id, experiments.c.status).where(experiments.c.id.in_(experiment_ids))
    with db.read() as connection:
        return {row.id: row.status for row in connection.execute(query)}
