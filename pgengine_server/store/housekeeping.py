"""What bounds the database. Each chore does one small batch, which any number of workers may do at once."""

from collections.abc import Callable
from contextlib import suppress

import sqlalchemy as sa

from pgengine_server.settings import Settings
from pgengine_server.store import changes, datasets, decisions, events, jobs
from pgengine_server.store.database import Database
from pgengine_server.store.errors import Conflict, NotFound
from pgengine_server.store.tables import core
from pgengine_server.store.tables.deployments import deployments, history
from pgengine_server.store.tables.experiments import experiments
from pgengine_server.store.tables.simulators import feeds, live_policies

DAY = 86400
SPARE_SECONDS = DAY
"""How long a copy of something is kept for the sake of those who are watching."""
_BATCH = 500


def tidy(db: Database, settings: Settings) -> bool:
    """One batch of each chore. Returns whether there may be more to do."""
    chores: list[tuple[Callable[[Database, float], bool], float | None]] = [
        (_jobs, settings.keep_jobs_days),
        (_experiments, settings.keep_jobs_days),
        (_datasets, settings.keep_datasets_days),
        (_decisions, settings.keep_decisions_days),
        (_history, settings.keep_decisions_days),
        (events.trim, SPARE_SECONDS / DAY),
        (_live_policies, SPARE_SECONDS / DAY),
        (_vanished_workers, 1),
    ]
    more = [chore(db, days * DAY) for chore, days in chores if days is not None]
    changes.drop_foreign(db)
    return any(more)


def _jobs(db: Database, seconds: float) -> bool:
    job = core.jobs.c
    pinned = sa.select(core.checkpoints.c.job).join(core.pins).where(core.checkpoints.c.job.is_not(None))
    pinned = pinned.where(core.pins.c.holder.not_in(sa.select(job.id).correlate(None)))  # a job takes a copy
    young = sa.select(experiments.c.id).where(
        experiments.c.finished_at.is_(None) | (experiments.c.finished_at >= db.now(-seconds))
    )
    old = (job.finished_at < db.now(-seconds)) & (job.experiment_id.is_(None) | job.experiment_id.not_in(young))
    with db.read() as connection:
        job_id = connection.scalar(sa.select(job.id).where(old, job.number.not_in(pinned)).limit(1))
    if job_id:
        with suppress(NotFound, Conflict):  # it was deleted or deployed just now
            jobs.delete(db, job_id, only_if=old)
    return bool(job_id)


def _experiments(db: Database, seconds: float) -> bool:
    """Each stays as long as any of its jobs does."""
    emptied = ~sa.exists().where(core.jobs.c.experiment_id == experiments.c.id)
    return _delete(db, experiments, (experiments.c.finished_at < db.now(-seconds)) & emptied)


def _datasets(db: Database, seconds: float) -> bool:
    table = core.datasets
    unused = table.c.purge_at.is_(None) & ~sa.exists().where(core.jobs.c.dataset == table.c.id)
    with db.read() as connection:
        old = sa.select(table.c.id).where(unused, table.c.created_at < db.now(-seconds))
        dataset_id = connection.scalar(old.limit(1))
    if dataset_id:
        with suppress(NotFound):
            datasets.delete(db, dataset_id)
    return bool(dataset_id)


def _decisions(db: Database, seconds: float) -> bool:
    with db.read() as connection:
        numbers = connection.scalars(sa.select(deployments.c.number)).all()
    return sum(decisions.expire(db, number, seconds) for number in numbers) > 0


def _history(db: Database, seconds: float) -> bool:
    """An entry is old once the next one is, so every decision that is kept has the entry that it was made under."""
    following = history.alias()
    replaced = sa.exists().where(
        following.c.deployment == history.c.deployment,
        following.c.version == history.c.version + 1,
        following.c.created_at < db.now(-seconds),
    )
    return _delete(db, history, replaced)


def _live_policies(db: Database, seconds: float) -> bool:
    """A job that is resumed offers its policy again. Its feed is closed until then, so that simulators wait for it."""
    ended = sa.select(core.jobs.c.number).join(live_policies).where(core.jobs.c.finished_at < db.now(-seconds)).limit(1)
    with db.read() as connection:
        if connection.scalar(ended) is None:
            return False
    with db.write(durable=False) as connection:
        job = connection.scalar(ended.with_for_update(key_share=True, of=core.jobs))
        connection.execute(feeds.update().filter_by(job=job).values(most_steps=0))
        connection.execute(live_policies.delete().filter_by(job=job))
    return True


def _vanished_workers(db: Database, seconds: float) -> bool:
    return _delete(db, core.workers, core.workers.c.seen_at < db.now(-seconds))


def _delete(db: Database, table: sa.Table, which: sa.ColumnElement[bool]) -> bool:
    key = list(table.primary_key)
    with db.read() as connection:
        found = connection.execute(sa.select(*key).where(which).order_by(*key).limit(_BATCH)).all()
    if found:
        with db.write(durable=False) as connection:
            connection.execute(table.delete().where(sa.tuple_(*key).in_(found)))
    return bool(found)
