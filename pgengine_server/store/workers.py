"""Which workers are alive."""

from dataclasses import asdict, dataclass
from typing import Literal

import sqlalchemy as sa

from pgengine_server.store.database import Database
from pgengine_server.store.tables.core import workers

Queue = Literal["training", "inference"]
BEAT_SECONDS = 1.5
_SILENT_SECONDS = 5


@dataclass(frozen=True)
class Worker:
    id: str
    queue: Queue
    host: str
    pid: int
    process_started: float


_SELECT = sa.select(*workers.c["id", "queue", "host", "pid", "process_started"])


def alive(db: Database, queue: Queue | None = None) -> list[Worker]:
    """Workers heard from in the last five seconds. One that shuts down leaves at once."""
    query = _SELECT.where(workers.c.seen_at > db.now(-_SILENT_SECONDS))
    with db.read() as connection:
        return [Worker(*row) for row in connection.execute(query.where(workers.c.queue == queue) if queue else query)]


def on_host(db: Database, host: str) -> list[Worker]:
    """Alive or not."""
    with db.read() as connection:
        return [Worker(*row) for row in connection.execute(_SELECT.where(workers.c.host == host))]


def beat(db: Database, worker: Worker) -> None:
    with db.write(durable=False) as connection:
        connection.execute(db.upsert(workers, "seen_at").values(**asdict(worker), seen_at=db.now()))


def forget(db: Database, worker_id: str) -> None:
    with db.write(durable=False) as connection:
        connection.execute(workers.delete().filter_by(id=worker_id))
