"""Webhooks, and the deliveries that wait for a worker or are kept as a log."""

import base64
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any, Literal

import pydantic_core
import sqlalchemy as sa

from pgengine_server.store import paging
from pgengine_server.store.database import Database
from pgengine_server.store.errors import Conflict, NotFound
from pgengine_server.store.paging import Page
from pgengine_server.store.tables.webhooks import deliveries, webhooks

EventType = Literal["job.succeeded", "job.failed", "job.cancelled"]
DeliveryStatus = Literal["pending", "delivered", "failed"]
MOST_WEBHOOKS = 20
KEPT_DELIVERIES = 200
RETRY_SECONDS = (5, 30, 120, 600, 1800, 3600, 7200, 14400, 28800, 28800)
_SHOWN = (
    *("id", "kind", "name", "environment", "algorithm", "experiment_id", "status", "status_reason", "error"),
    *("steps", "total_steps", "policy_id", "evaluation", "dataset_id"),
)


@dataclass(frozen=True)
class Webhook:
    id: str
    name: str | None
    url: str
    events: list[EventType]
    secret: str = field(repr=False)
    created_at: datetime


@dataclass(frozen=True)
class Delivery:
    number: int
    id: str
    webhook: str
    payload: dict[str, Any]
    status: DeliveryStatus
    attempts: int
    error: str | None
    created_at: datetime
    last_attempt_at: datetime | None
    next_attempt_at: datetime | None


_SELECT = sa.select(*(webhooks.c[column.name] for column in fields(Webhook)))
_HELD = _SELECT.with_for_update(read=True, key_share=True)


def create(db: Database, url: str, events: Sequence[EventType], name: str | None = None) -> Webhook:
    webhook_id, secret = f"hook_{secrets.token_hex(12)}", f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
    with db.write() as connection:
        if connection.execute(sa.select(sa.func.count()).select_from(webhooks)).scalar_one() >= MOST_WEBHOOKS:
            raise Conflict(f"a server has at most {MOST_WEBHOOKS} webhooks; delete one first")
        values = {"id": webhook_id, "name": name, "url": url, "events": list(events), "secret": secret}
        connection.execute(webhooks.insert().values(**values, created_at=db.now()))
        return _find(connection, webhook_id)


def get(db: Database, webhook_id: str) -> Webhook:
    with db.read() as connection:
        return _find(connection, webhook_id)


def every(db: Database) -> list[Webhook]:
    """Newest first."""
    with db.read() as connection:
        return [Webhook(*row) for row in connection.execute(_SELECT.order_by(webhooks.c.number.desc()))]


def delete(db: Database, webhook_id: str) -> None:
    with db.write() as connection:
        if not connection.execute(webhooks.delete().where(webhooks.c.id == webhook_id)).rowcount:
            raise _missing(webhook_id)


def log(db: Database, webhook_id: str, *, limit: int = 100, cursor: str | None = None) -> Page[Delivery]:
    """Newest first."""
    with db.read() as connection:
        query = deliveries.select().filter_by(webhook=_find(connection, webhook_id).id)
        return paging.read(connection, query, deliveries.c.number, limit, cursor).of(Delivery)


def announce(db: Database, connection: sa.Connection, job: sa.Row[Any]) -> None:
    """Queue the news of a job's end, in the transaction that ends it."""
    event = f"job.{job.status}"
    # The lock keeps a webhook that is being deleted from failing that transaction.
    for webhook in connection.execute(_HELD).all():
        if event in webhook.events:
            _queue(db, connection, webhook.id, event, job.finished_at, {name: getattr(job, name) for name in _SHOWN})


def ping(db: Database, webhook_id: str) -> Delivery:
    with db.write() as connection:
        _find(connection, webhook_id, lock=True)
        return _queue(db, connection, webhook_id, "ping", connection.execute(sa.select(db.now())).scalar_one(), {})


def due(db: Database) -> list[str]:
    """The webhooks that have a delivery to make now."""
    with db.read() as connection:
        return list(connection.scalars(db.statement(_due)))


def claim(db: Database, webhook_id: str, seconds: float) -> Delivery | None:
    """The delivery that has been due longest. Unless it is settled within `seconds`, it is due again."""
    first = sa.select(deliveries.c.number).filter_by(webhook=webhook_id).where(deliveries.c.next_attempt_at <= db.now())
    first = first.order_by(deliveries.c.next_attempt_at).limit(1).with_for_update(skip_locked=True)
    take = deliveries.update().where(deliveries.c.number == first.scalar_subquery())
    take = take.values(attempts=deliveries.c.attempts + 1, last_attempt_at=db.now(), next_attempt_at=db.now(seconds))
    with db.write(durable=False) as connection:
        row = connection.execute(take.returning(deliveries)).first()
    return Delivery(**row._asdict()) if row else None


def settle(db: Database, delivery: Delivery, error: str | None) -> None:
    """Record how a claimed attempt went, and trim the log."""
    values: dict[str, Any] = {"status": "failed" if error else "delivered", "next_attempt_at": None}
    if error and delivery.attempts <= len(RETRY_SECONDS):
        values = {"next_attempt_at": db.now(RETRY_SECONDS[delivery.attempts - 1])}
    mine = deliveries.update().filter_by(number=delivery.number, attempts=delivery.attempts)
    ended = sa.select(deliveries.c.number).filter_by(webhook=delivery.webhook, next_attempt_at=None)
    old = ended.order_by(deliveries.c.number.desc()).offset(KEPT_DELIVERIES)
    with db.write(durable=False) as connection:
        connection.execute(mine.values(error=error, **values))
    # Apart, so that it holds no row that the webhook's deletion waits for while it waits for another.
    with db.write(durable=False) as connection:
        connection.execute(deliveries.delete().where(deliveries.c.number.in_(old)))


def _due(db: Database) -> sa.Select[Any]:
    return sa.select(deliveries.c.webhook).where(deliveries.c.next_attempt_at <= db.now()).distinct()


def _queue(
    db: Database, connection: sa.Connection, webhook_id: str, event: str, time: datetime, data: dict[str, Any]
) -> Delivery:
    insert = deliveries.insert().values(
        id=f"msg_{secrets.token_hex(12)}",
        webhook=webhook_id,
        payload=pydantic_core.to_jsonable_python({"type": event, "timestamp": time.astimezone(UTC), "data": data}),
        status="pending",
        attempts=0,
        created_at=db.now(),
        next_attempt_at=db.now(),
    )
    return Delivery(**connection.execute(insert.returning(deliveries)).one()._asdict())


def _find(connection: sa.Connection, webhook_id: str, *, lock: bool = False) -> Webhook:
    row = connection.execute((_HELD if lock else _SELECT).where(webhooks.c.id == webhook_id)).first()
    if row is None:
        raise _missing(webhook_id)
    return Webhook(*row)


def _missing(webhook_id: str) -> NotFound:
    return NotFound(f"there is no webhook {webhook_id[:100]!r}")
