"""Idempotency keys, with which a request that is sent again makes nothing new."""

import hashlib
import json
from typing import Any, NamedTuple, Self

import sqlalchemy as sa

from pgengine_server.store.errors import Conflict


class Idempotency(NamedTuple):
    """Its fields are named as the columns that keep them."""

    idempotency_key: str
    request_hash: str

    @classmethod
    def of(cls, key: str | None, request: object) -> Self | None:
        if not key:
            return None
        # In pieces, between which other threads run.
        text = "".join(json.JSONEncoder(sort_keys=True).iterencode(request))
        return cls(key, hashlib.sha256(text.encode()).hexdigest())

    def earlier(self, connection: sa.Connection, table: sa.Table) -> sa.Row[Any] | None:
        """The row that this key has made, if any. Conflict if the key came with another request."""
        row = connection.execute(table.select().filter_by(idempotency_key=self.idempotency_key)).first()
        if row and row.request_hash != self.request_hash:
            raise Conflict(f"this Idempotency-Key was used for a different request, which made {row.id}")
        return row
