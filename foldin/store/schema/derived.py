"""The change log and the models, which can all be made again from the facts."""

from sqlalchemy import (
    BigInteger,
    Column,
    ForeignKey,
    Identity,
    Integer,
    LargeBinary,
    Table,
    Text,
)
from sqlalchemy.dialects.postgresql import JSON

from foldin.store.schema.base import Moment, metadata

Table(
    "changes",
    metadata,
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    Column("token", BigInteger, nullable=False),
    Column("logged_at", Moment, nullable=False),
    # Running totals: see `log.Totals`.
    Column("arrived", BigInteger, nullable=False),
    Column("removed", BigInteger, nullable=False),
    Column("edits", BigInteger, nullable=False),
    Column("erasures", BigInteger, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    Column("described", BigInteger, nullable=False),
    Column("kind", Text, nullable=False),
    Column("payload", LargeBinary, nullable=False),
    Column("format", Integer, nullable=False),
)
Table(
    "generations",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    Column("format", Integer, nullable=False),
    Column("trained_at", Moment, nullable=False),
    Column("report", JSON, nullable=False),
    Column("frozen", LargeBinary, nullable=False),
)
Table(
    "embeddings",
    metadata,
    Column("generation", BigInteger, primary_key=True),
    Column("key", BigInteger, primary_key=True),
    Column("weights", LargeBinary, nullable=False),  # float32: embedding, bias and their accumulators
)
Table(
    "snapshots",
    metadata,
    Column("id", Text, primary_key=True),
    Column("format", Integer, nullable=False),
    Column("size", BigInteger, nullable=False),
)
Table(
    "snapshot_parts",
    metadata,
    Column("snapshot", Text, ForeignKey("snapshots.id", ondelete="CASCADE"), primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("checksum", BigInteger, nullable=False),
    Column("data", LargeBinary, nullable=False),
)
