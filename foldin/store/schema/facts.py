"""The records and interactions that users stored. They migrate whole."""

from sqlalchemy import (
    REAL,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    Table,
    Text,
    text,
)
from sqlalchemy.dialects.postgresql import JSON

from foldin.store.schema.base import Id, Moment, metadata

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
