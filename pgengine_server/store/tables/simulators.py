"""What passes between remote simulators and a job's learner."""

import sqlalchemy as sa

from pgengine_server.store.tables.columns import Instant, metadata, of_job

feeds = sa.Table(
    "feeds",
    metadata,
    of_job(primary_key=True),
    sa.Column("version", sa.BigInteger, nullable=False, default=1),  # of the live policy and the next two
    sa.Column("mode", sa.Integer, nullable=False),
    sa.Column("most_steps", sa.BigInteger, nullable=False),
    sa.Column("simulators", sa.BigInteger, nullable=False, default=0),  # these three count all so far
    sa.Column("chunks", sa.BigInteger, nullable=False, default=0),
    sa.Column("steps", sa.BigInteger, nullable=False, default=0),
)

# Apart from `feeds`, whose row is written again at every step.
live_policies = sa.Table(
    "live_policies", metadata, of_job(primary_key=True), sa.Column("data", sa.LargeBinary, nullable=False)
)

simulators = sa.Table(
    "simulators",
    metadata,
    of_job(primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True),
    sa.Column("copies", sa.Integer, nullable=False),
    sa.Column("exchanges", sa.BigInteger, nullable=False, default=0),  # the number of its last counted step
    sa.Column("steps", sa.BigInteger, nullable=False, default=0),
    sa.Column("connected_at", Instant, nullable=False),
    sa.Column("seen_at", Instant, nullable=False),
)

experience = sa.Table(
    "experience",
    metadata,
    of_job(primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)
