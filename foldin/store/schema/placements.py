"""Placements, and what they served."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, SmallInteger, Table
from sqlalchemy.dialects.postgresql import JSON

from foldin.store.schema.base import Id, Moment, metadata

Table(
    "placements",  # every version of each
    metadata,
    Column("name", Id, primary_key=True),
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("period", Integer, nullable=False),  # the version in which the variants last changed
    Column("saved_at", Moment, nullable=False),  # rises with every save
    Column("has_variants", Boolean, nullable=False),
    Column("definition", JSON),  # NULL for a deletion
    Index("placements_by_time", "saved_at"),
)
Table(
    "served",  # one row for each answer, and one partition for each day
    metadata,
    Column("stored_at", Moment, nullable=False),  # see `placements.turns`
    Column("served_at", Moment, nullable=False),
    Column("user_key", BigInteger),  # of `user_id`, or of whoever that was merged into at the time
    Column("version", Integer, nullable=False),
    Column("page_offset", SmallInteger, nullable=False),
    Column("id", Id, nullable=False),
    Column("placement", Id, nullable=False),
    Column("variant", Id, nullable=False),
    Column("user_id", Id),
    Column("item_ids", JSON, nullable=False),
    Column("item_keys", LargeBinary, nullable=False),  # little-endian int64, so that replicas hash nothing
    Index("served_by_placement", "placement", "stored_at"),
    Index("served_by_user", "user_key"),
    postgresql_partition_by="RANGE (served_at)",
)
Table(
    "kept_variants",  # users who stay in the variant that they had as visitors
    metadata,
    Column("user_key", BigInteger, primary_key=True),
    Column("placement", Id, primary_key=True),
    Column("period", Integer, nullable=False),
    Column("visitor_key", BigInteger, nullable=False),
    Column("stored_at", Moment, nullable=False),
    Index("kept_variants_by_time", "stored_at"),
)
Table(
    "user_changes",  # recent merges and erasures, which replicas apply to what they hold in memory
    metadata,
    Column("stored_at", Moment, primary_key=True),
    Column("user_key", BigInteger, primary_key=True),
    Column("into_key", BigInteger),  # NULL for an erasure
)
