"""A deployment's log. Decisions and rewards are only ever added, and each is on disk before it is acknowledged.

A decision is settled once its deadline has passed. Writers read the clock while they share a lock on the deployment,
and `settled` reads it holding that lock alone, so no reward that counts can commit after a dataset has missed it.
"""

import re
import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from pgengine_server.store.database import Database
from pgengine_server.store.deployments import Deployment
from pgengine_server.store.errors import NotFound
from pgengine_server.store.paging import Page, bad_cursor, cut
from pgengine_server.store.tables.deployments import OPENS_AN_EPISODE, decisions, deployments, rewards

Status = Literal["counted", "late", "conflict", "unknown"]
_ID = re.compile("dec_([0-9a-f]{28})")
_Rows = Sequence[sa.Row[*tuple[Any, ...]]]
_PAGE = 2000
_ITS_REWARDS = (rewards.c.deployment == decisions.c.deployment) & (rewards.c.decision == decisions.c.id)


class NewDecision(NamedTuple):
    deployment: Deployment
    """As it was when the action was drawn."""
    policy_id: str
    episode: str | None
    record: bytes


class NewReward(NamedTuple):
    decision_id: str
    key: str
    reward: float


def add(db: Database, deployment: int, new: Sequence[NewDecision]) -> list[str]:
    """Returns their ids."""
    with db.write() as connection:
        now = _clock(db, connection, deployment, shared=True)
        prefix, rows = _id_at(now) + secrets.token_bytes(4), []
        episodes = _open_episodes(connection, deployment, new, now)
        for index, (source, policy_id, episode, record) in enumerate(new):
            rule = source.logging
            assert rule
            began, deadline = now, now + rule["reward_wait_seconds"]
            if episode is not None:
                began, deadline = episodes.setdefault(episode, (now, deadline + rule["episode_seconds"]))
            rows.append(
                {
                    "deployment": deployment,
                    "id": prefix + index.to_bytes(3),
                    "time": now,
                    "episode": episode,
                    "began": began,
                    "deadline": deadline,
                    "default_reward": rule["default_reward"],
                    "policy_id": policy_id,
                    "spaces": source.spaces,
                    "record": record,
                }
            )
        connection.execute(decisions.insert(), rows)
    return [f"dec_{row['id'].hex()}" for row in rows]


def reward(db: Database, deployment: int, new: Sequence[NewReward]) -> list[Status]:
    """The first value for a decision and key stands, and a repeat gets the same answer as it did."""
    given = [(_key(each.decision_id), each.key, each.reward) for each in new]
    ids = list({decision for decision, *_ in given if decision})
    with db.write() as connection:
        now = _clock(db, connection, deployment, shared=True)
        known = (
            sa.select(*decisions.c["id", "deadline"]).filter_by(deployment=deployment).where(decisions.c.id.in_(ids))
        )
        late = {decision: deadline <= now for decision, deadline in connection.execute(known)}
        # In one order, so that two processes cannot deadlock.
        fresh = sorted((each for each in given if each[0] in late), key=lambda each: each[:2])
        rows = [
            {"deployment": deployment, "decision": id_, "key": key, "reward": value, "late": late[id_], "time": now}
            for id_, key, value in fresh
        ]
        if rows:
            connection.execute(db.insert(rewards).on_conflict_do_nothing(), rows)
        query = sa.select(*rewards.c["decision", "key", "reward", "late"]).filter_by(deployment=deployment)
        stored: dict[tuple[Any, ...], Status] = {
            row[:3]: "late" if row.late else "counted"
            for row in connection.execute(query.where(rewards.c.decision.in_(ids)))
        }
    return [stored.get(each, "conflict") if each[0] in late else "unknown" for each in given]


def settled(
    db: Database, deployment: Deployment, since: float | None, until: float | None, *, late_rewards: bool
) -> Iterator[_Rows]:
    """Pages of (id, time, episode, began, reward, record) by rising time, for episodes that began in that span."""
    with db.write(durable=False) as connection:
        now = _clock(db, connection, deployment.number, shared=False)
    earned = sa.func.coalesce(_total(sa.true() if late_rewards else ~rewards.c.late), decisions.c.default_reward)
    query = sa.select(*decisions.c["id", "time", "episode", "began"], earned, decisions.c.record)
    query = query.filter_by(deployment=deployment.number, spaces=deployment.spaces).where(
        decisions.c.id < _id_at(now), decisions.c.deadline <= now, decisions.c.began >= (since or 0)
    )
    query = query if until is None else query.where(decisions.c.began < until)
    return _pages(db, query, after=_id_at(since or 0))


def page(db: Database, deployment: int, *, limit: int = 100, cursor: str | None = None) -> Page[dict[str, Any]]:
    """Newest first."""
    if cursor is not None and not _key(cursor):
        raise bad_cursor()
    found = _whole(db, deployment, sa.true() if cursor is None else decisions.c.id < _key(cursor), limit + 1)
    return cut(found, limit, lambda last: last["id"])


def get(db: Database, deployment: int, decision_id: str) -> dict[str, Any]:
    if not (found := _whole(db, deployment, decisions.c.id == _key(decision_id), 1)):
        raise missing(decision_id)
    return found[0]


def summary(db: Database, deployment: int, last: int, points: int) -> _Rows:
    """Of the newest decisions, by policy and span of time: their counts, and the rewards of those that are settled."""
    with db.read() as connection:
        now = connection.execute(sa.select(db.now())).scalar_one().timestamp()
        newest = sa.select(*decisions.c["id", "time"]).filter_by(deployment=deployment).order_by(decisions.c.id.desc())
        window = newest.limit(last).subquery()
        start, end = connection.execute(sa.select(sa.func.min(window.c.time), sa.func.max(window.c.time))).one()
        if start is None:
            return []
        place = (decisions.c.time - start) * ((points - 1) / (end - start or 1))
        each = newest.add_columns(
            *decisions.c["policy_id", "default_reward"],
            sa.func.round(place).label("point"),
            (decisions.c.deadline <= now).label("settled"),
            _total(~rewards.c.late).label("reward"),
            sa.exists().where(_ITS_REWARDS, rewards.c.late).label("late"),
        )
        row = each.limit(last).subquery().c
        query = sa.select(
            row.policy_id,
            row.point,
            sa.func.min(row.time).label("time"),
            sa.func.count().label("decisions"),
            sa.func.count().filter(row.settled).label("settled"),
            sa.func.count(row.reward).filter(row.settled).label("rewarded"),
            sa.func.count().filter(row.late).label("late"),
            sa.func.sum(sa.func.coalesce(row.reward, row.default_reward)).filter(row.settled).label("total"),
        )
        return connection.execute(query.group_by(row.point, row.policy_id).order_by(row.point)).all()


def trim(db: Database, deployment: int, before: float) -> None:
    """Deletes the settled episodes that began before then, a few at a time so that queries can go on."""
    with db.write(durable=False) as connection:
        now = _clock(db, connection, deployment, shared=False)
    old = sa.select(decisions.c.id).filter_by(deployment=deployment)
    for rows in _pages(db, old.where(decisions.c.began < before, decisions.c.deadline <= now), after=b""):
        with db.write() as connection:
            _clock(db, connection, deployment, shared=False)
            these = decisions.c.id.in_([row.id for row in rows])
            connection.execute(decisions.delete().filter_by(deployment=deployment).where(these))


def expire(db: Database, deployment: int, seconds: float) -> int:
    """Deletes a few of the episodes that were settled longer ago than that, each whole. Returns how many decisions."""
    with db.read() as connection:
        before = connection.execute(sa.select(db.now(-seconds))).scalar_one().timestamp()
        old = sa.select(*decisions.c["id", "episode", "began", "deadline"]).filter_by(deployment=deployment)
        old = old.where(decisions.c.deadline < before)
        rows = connection.execute(
            old.where(decisions.c.id < _id_at(before)).order_by(decisions.c.id).limit(_PAGE)
        ).all()
        ids = [row.id for row in rows]
        if episodes := {(row.episode, row.began) for row in rows if row.episode is not None}:
            end = _id_at(max(row.deadline for row in rows))
            rest = old.where(decisions.c.id > ids[-1], decisions.c.id < end)
            rest = rest.where(decisions.c.episode.in_({key for key, _ in episodes}))
            ids += [row.id for row in connection.execute(rest) if (row.episode, row.began) in episodes]
    if ids:
        with suppress(NotFound), db.write(durable=False) as connection:
            _clock(db, connection, deployment, shared=False)
            for start in range(0, len(ids), _PAGE):
                these = decisions.c.id.in_(ids[start : start + _PAGE])
                connection.execute(decisions.delete().filter_by(deployment=deployment).where(these))
    return len(ids)


def missing(decision_id: str) -> NotFound:
    return NotFound(f"this deployment has no decision {decision_id[:100]!r}")


def _pages(db: Database, query: sa.Select[*tuple[Any, ...]], after: bytes) -> Iterator[_Rows]:
    """Holds no connection between them."""
    while True:
        with db.read() as connection:
            rows = connection.execute(query.where(decisions.c.id > after).order_by(decisions.c.id).limit(_PAGE)).all()
        if not rows:
            return
        yield rows
        after = rows[-1].id


def _clock(db: Database, connection: sa.Connection, deployment: int, *, shared: bool) -> float:
    # SQLite's writers hold the whole database already.
    lock = sa.select(deployments.c.number).filter_by(number=deployment).with_for_update(read=shared, key_share=shared)
    if connection.scalar(lock) is None:
        raise NotFound("the deployment has been deleted")
    return connection.execute(sa.select(db.now())).scalar_one().timestamp()


def _open_episodes(
    connection: sa.Connection, deployment: int, new: Sequence[NewDecision], now: float
) -> dict[str, tuple[float, float]]:
    """When each began and its deadline, for the keys of these decisions."""
    keys, rule = list({each.episode for each in new} - {None}), new[-1].deployment.logging
    if not (keys and rule):
        return {}
    # The + 0 keeps SQLite from preferring the primary key, and so reading the whole log.
    own = (decisions.c.deployment + 0 == deployment) & decisions.c.episode.in_(keys)
    recent = decisions.c.began > now - rule["episode_seconds"]
    query = sa.select(*decisions.c["episode", "began", "deadline"]).where(OPENS_AN_EPISODE, own, recent)
    found = sorted(connection.execute(query), key=lambda row: row.began)
    return {key: (began, deadline) for key, began, deadline in found if deadline > now}


def _whole(db: Database, deployment: int, which: sa.ColumnElement[bool], limit: int) -> list[dict[str, Any]]:
    query = sa.select(decisions).filter_by(deployment=deployment).where(which).order_by(decisions.c.id.desc())
    with db.read() as connection:
        now = connection.execute(sa.select(db.now())).scalar_one().timestamp()
        rows, earned = connection.execute(query.limit(limit)).all(), defaultdict(list)
        theirs = sa.select(rewards).filter_by(deployment=deployment).order_by(rewards.c.time)
        for each in connection.execute(theirs.where(rewards.c.decision.in_([row.id for row in rows]))):
            earned[each.decision].append(each._asdict())
    return [
        row._asdict() | {"id": f"dec_{row.id.hex()}", "settled": row.deadline <= now, "rewards": earned[row.id]}
        for row in rows
    ]


def _total(which: sa.ColumnElement[bool]) -> sa.ScalarSelect[float]:
    return sa.select(sa.func.sum(rewards.c.reward)).where(_ITS_REWARDS, which).scalar_subquery()


def _id_at(time: float) -> bytes:
    return min(max(round(time * 1e6), 0), 2**56 - 1).to_bytes(7)


def _key(decision_id: str) -> bytes:
    """Empty if it cannot be a decision's id."""
    return bytes.fromhex(match[1]) if (match := _ID.fullmatch(decision_id)) else b""
