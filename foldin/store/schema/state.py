"""The state that processes share."""

from sqlalchemy import BigInteger, Boolean, Column, Table, Text
from sqlalchemy.dialects.postgresql import JSON, JSONB

from foldin.store.schema.base import Moment, metadata

Table(
    "training",  # one row: see `training.Training`
    metadata,
    Column("fencing_token", BigInteger, primary_key=True, autoincrement=False),
    Column("heartbeat", Moment),
    Column("writes", BigInteger, nullable=False),
    Column("generation", BigInteger),
    Column("previous", BigInteger),
    Column("snapshot", Text),
    Column("learned", BigInteger, nullable=False),
    Column("requested", BigInteger, nullable=False),
    Column("served", BigInteger, nullable=False),
    Column("rollback", Boolean, nullable=False),
    Column("settings", JSON),
    Column("trained", JSON),
    Column("built", JSON),
    Column("activity", JSON),
    Column("rejection", Text),
    Column("previous_arrivals", BigInteger, nullable=False),
    Column("snapshot_wanted", BigInteger, nullable=False),
    Column("building", Text),
    Column("failures", JSONB, nullable=False),
)
Table(
    "notes",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", JSON, nullable=False),
)
