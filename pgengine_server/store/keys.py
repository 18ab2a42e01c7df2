"""API keys, of which only a hash is kept. A key is 256 random bits, so a slow hash would add nothing."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, fields
from datetime import datetime

import sqlalchemy as sa

from pgengine.errors import InvalidInput
from pgengine_server.settings import Settings, StartupError
from pgengine_server.store import checkpoints
from pgengine_server.store.database import Database
from pgengine_server.store.errors import NotFound, Unavailable
from pgengine_server.store.tables.keys import api_keys, seals

PREFIX = "pgk_"
_SCOPE = re.compile(r"read|train|admin|query:([A-Za-z0-9][A-Za-z0-9_-]{0,62})")


@dataclass(frozen=True)
class Key:
    id: str
    name: str
    scopes: Sequence[str]
    digest: str = field(default="", repr=False)
    rate: float | None = None
    """Requests a second; None for the server's setting."""
    created_at: datetime | None = None
    revoked_at: datetime | None = None


_SELECT = sa.select(*(api_keys.c[column.name] for column in fields(Key)))


def digest(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()


def create(db: Database, name: str, scopes: Sequence[str], rate: float | None = None) -> tuple[Key, str]:
    """With the token, which cannot be had again."""
    for scope in scopes or [""]:
        if not (match := _SCOPE.fullmatch(scope)) or (match[1] and not checkpoints.is_deployment(match[1])):
            raise InvalidInput.of("scope", "expected read, train, admin, or query: and a deployment's name")
    if rate is not None and not 1e-3 <= rate <= 1e9:
        raise InvalidInput.of("rate", "must be from 0.001 to 1e9 requests a second")
    key_id, token = f"key_{secrets.token_hex(6)}", PREFIX + secrets.token_hex(32)
    values = {"id": key_id, "name": name, "scopes": sorted(set(scopes)), "rate": rate}
    with db.write() as connection:
        connection.execute(api_keys.insert().values(**values, digest=digest(token.encode()), created_at=db.now()))
        return Key(*connection.execute(_SELECT.filter_by(id=key_id)).one()), token


def revoke(db: Database, id_or_token: str) -> Key:
    """Whoever finds a leaked token need not know its id."""
    named = (api_keys.c.id == id_or_token) | (api_keys.c.digest == digest(id_or_token.encode(errors="replace")))
    with db.write() as connection:
        connection.execute(api_keys.update().where(named, api_keys.c.revoked_at.is_(None)).values(revoked_at=db.now()))
        if row := connection.execute(_SELECT.where(named)).first():
            return Key(*row)
    raise NotFound("there is no such key")


def every(db: Database) -> list[Key]:
    """Newest first, with the revoked ones."""
    with db.read() as connection:
        return [Key(*row) for row in connection.execute(_SELECT.order_by(api_keys.c.number.desc()))]


def version(db: Database) -> int:
    """Rises whenever a key is made or revoked; 0 if none was ever made."""
    with db.read() as connection:
        return connection.execute(sa.select(sa.func.count() + sa.func.count(api_keys.c.revoked_at))).scalar_one()


def seal(db: Database, name: str) -> str:
    """A secret that all API processes share, to sign what clients keep for them. It is made at first use."""
    with db.write() as connection:
        connection.execute(db.insert(seals).values(name=name, secret=secrets.token_hex(32)).on_conflict_do_nothing())
        return str(connection.scalar(sa.select(seals.c.secret).filter_by(name=name)))


def ever_made(settings: Settings) -> bool:
    """For a server that is starting, and so may have no schema yet."""
    if settings.database_url is None and not settings.data_dir.exists():
        return False
    try:
        with closing(Database(settings)) as db, db.read() as connection:
            return sa.inspect(connection).has_table(api_keys.name) and version(db) > 0
    except Unavailable as error:
        raise StartupError(f"cannot look for stored API keys: {error}") from None
