"""The tables as they are now. A test checks that the migrations build exactly this."""

from sqlalchemy import (
    REAL,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    ForeignKey,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)
from sqlalchemy.dialects.postgresql import JSON

SCHEMA = "foldin"  # a schema of its own, since the database may be the shop's
metadata = MetaData(schema=SCHEMA)
Moment = DateTime(timezone=True)
Id = Text(collation="C")

Table(
    "items",
    metadata,
    Column("id", Id, primary_key=True),
    Column("record", JSON),  # NULL once deleted, so that a late click cannot bring the item back
    Column("listed", Boolean, nullable=False),  # whether it ever had a record
    Column("vector_length", Integer),
    Index("items_by_vector_length", "vector_length", postgresql_where=text("vector_length IS NOT NULL")),
)
Table(
    "users",
    metadata,
    Column("key", BigInteger, primary_key=True, autoincrement=False),
    Column("record", JSON, nullable=False),
)
Table(
    "aliases",
    metadata,
    Column("key", BigInteger, primary_key=True, autoincrement=False),
    Column("id", Id, nullable=False),
    Column("into_key", BigInteger, nullable=False),  # never itself an alias
    Column("into_id", Id, nullable=False),
    Index("aliases_by_owner", "into_key"),
)
Table(
    "interactions",
    metadata,
    Column("user_key", BigInteger, nullable=False),  # of `user_id`; aliases are resolved on reading
    Column("happened_at", Moment, nullable=False),
    Column("sent_at", Moment),  # the timestamp as sent, by which a retry is recognised
    Column("counts_as", REAL, nullable=False),  # the weight that is learned from
    Column("user_id", Id, nullable=False),
    Column("item_id", Id, nullable=False),
    Column("type", Text),
    Column("weight", Double),
    Column("rating", Double),
    Column("id", Id),
    Index("interactions_by_user", "user_key", "happened_at"),
    Index("interactions_sent_ahead", "user_key", postgresql_where=text("sent_at > happened_at")),
    Index("interactions_by_id", "id", unique=True, postgresql_where=text("id IS NOT NULL")),
)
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
    Column("kind", Text, nullable=False),
    Column("payload", LargeBinary, nullable=False),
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
Table(
    "training",  # one row: see `training.Training`
    metadata,
    Column("epoch", BigInteger, primary_key=True, autoincrement=False),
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
    Column("error", Text),
)
Table(
    "notes",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", JSON, nullable=False),
)
