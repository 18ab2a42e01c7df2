"""What takes the room."""

from typing import NamedTuple

import sqlalchemy as sa

from pgengine_server.store.database import Database
from pgengine_server.store.tables import metadata
from pgengine_server.store.tables.core import chunks, jobs

_TABLES = {
    "policies and trainer states": ("chunks",),
    "datasets": ("datasets", "dataset_chunks"),
    "curves": ("points", "peaks", "curves"),
    "events": ("events",),
    "decisions and rewards": ("decisions", "rewards"),
    "simulators": ("feeds", "live_policies", "simulators", "experience"),
    "jobs and experiments": ("jobs", "checkpoints", "pins", "changes", "experiments", "trials"),
}
_SQLITE = (
    "SELECT tbl_name, sum(pgsize) FROM dbstat JOIN sqlite_master USING (name) WHERE aggregate = TRUE GROUP BY tbl_name"
)
_POSTGRES = "SELECT name, pg_total_relation_size(name) FROM unnest(CAST(:names AS text[])) AS name"


class JobUsage(NamedTuple):
    id: str
    name: str | None
    status: str
    state_bytes: int
    policy_bytes: int


class Usage(NamedTuple):
    bytes: dict[str, int]
    """On disk, with indexes; the largest first."""
    largest_jobs: list[JobUsage]


def measure(db: Database, most_jobs: int = 10) -> Usage:
    size, is_state = sa.func.length(chunks.c.data), chunks.c.blob.is_not_distinct_from(jobs.c.state_blob)
    parts = (sa.func.sum(sa.case((which, size), else_=0)) for which in (is_state, ~is_state))
    by_job = sa.select(*jobs.c["id", "name", "status"], *parts).join(chunks).group_by(jobs.c.number)
    with db.read() as connection:
        rows = connection.execute(sa.text(_SQLITE if db.is_sqlite else _POSTGRES), {"names": list(metadata.tables)})
        sizes = {table: int(size) for table, size in rows}
        largest = [
            JobUsage(*row) for row in connection.execute(by_job.order_by(sa.func.sum(size).desc()).limit(most_jobs))
        ]
    groups = {group: sum(map(sizes.pop, tables)) for group, tables in _TABLES.items()}
    groups["other"] = sum(sizes.values())
    return Usage(dict(sorted(groups.items(), key=lambda group: -group[1])), largest)
