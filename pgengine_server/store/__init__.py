"""Every table and query. Functions take a `Database` first, commit their own work and return snapshots."""

from pgengine_server.store.database import Database
from pgengine_server.store.errors import Conflict, NotFound, Unavailable
from pgengine_server.store.schema import connect, migrate

__all__ = ["Conflict", "Database", "NotFound", "Unavailable", "connect", "migrate"]
