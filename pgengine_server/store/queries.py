"""Queries on their way to an inference worker and back, as expiring rows: the same on every broker.

The API calls `submit`, then `Wakeups.inference`, then polls `collect` and hands the reply to `unpack`.
"""

import secrets
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, NamedTuple

import orjson
import sqlalchemy as sa

from pgengine.errors import InvalidInput, Problem
from pgengine_server.store.database import Database
from pgengine_server.store.errors import NotFound, Unavailable
from pgengine_server.store.tables.core import queries

Operation = Literal["act", "generate", "play", "export"]


class Request(NamedTuple):
    operation: Operation
    checkpoint_id: str
    query: bytes


def submit(db: Database, request: Request, seconds: float) -> str:
    """Leave a query, as JSON, for `seconds`. Returns its id."""
    query_id = f"{request.operation}_{secrets.token_hex(12)}"
    with db.write(durable=False) as connection:
        row = {"operation": request.operation, "checkpoint_id": request.checkpoint_id, "request": request.query}
        connection.execute(queries.insert().values(id=query_id, expires_at=db.now(seconds), **row))
    return query_id


def collect(db: Database, query_ids: Collection[str]) -> dict[str, bytes]:
    """Those replies that are ready, by query id. Each is given once."""
    ready = sa.select(queries.c.id, queries.c.reply).where(queries.c.id.in_(query_ids), queries.c.reply.is_not(None))
    with db.read() as connection:
        replies = {row.id: row.reply for row in connection.execute(ready)}
    if replies:
        with db.write(durable=False) as connection:
            connection.execute(queries.delete().where(queries.c.id.in_(replies)))
    return replies


def unpack(reply: bytes) -> dict[str, Any]:
    return answer_in(orjson.loads(reply))


def answer_in(reply: object) -> dict[str, Any]:
    """The worker's answer, or the exception that it met."""
    match reply:
        case {"answer": dict(answer)}:
            return answer
        case {"problems": problems}:
            raise InvalidInput(*(Problem(**problem) for problem in problems))
        case {"missing": message}:
            raise NotFound(message)
        case {"unavailable": message}:
            raise Unavailable(message)
    raise RuntimeError("the inference worker failed to answer; its log has the cause")


def answer(db: Database, query_id: str, respond: Callable[[Request], Mapping[str, Any]]) -> None:
    """Reply to a query with what `respond` gives or raises, unless it has expired or has a reply."""
    waiting = (queries.c.id == query_id) & queries.c.reply.is_(None)
    with db.read() as connection:
        query = sa.select(*queries.c["operation", "checkpoint_id", "request"])
        row = connection.execute(query.where(waiting, queries.c.expires_at > db.now())).first()
    if row is None:
        return
    reply: dict[str, Any] = {}
    try:
        reply["answer"] = respond(Request(*row))
    except InvalidInput as error:
        reply["problems"] = error.problems
    except NotFound as error:
        reply["missing"] = str(error)
    except Unavailable as error:
        reply["unavailable"] = str(error)
    finally:
        with db.write(durable=False) as connection:
            connection.execute(queries.update().where(waiting).values(request=None, reply=orjson.dumps(reply)))


def drop_expired(db: Database) -> None:
    with db.write(durable=False) as connection:
        connection.execute(queries.delete().where(queries.c.expires_at < db.now()))
