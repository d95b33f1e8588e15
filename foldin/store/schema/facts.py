"""The records and interactions that users stored. They migrate whole."""

from sqlalchemy import (
    REAL,
    BigInteger,
    Boolean,
    Column,
    Double,
    Identity,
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
    Column("import_number", Integer),  # of the import that made the merge, unless it was sent again since
    Column("first_into_key", BigInteger),  # the user whom the merge named, if they are merged too
    Column("heir_id", Id),  # the user who got a copy of the visitor's record at the merge
    Index("aliases_by_owner", "into_key"),
)
Table(
    "imports",
    metadata,
    Column("number", Integer, Identity(), primary_key=True),
    Column("started_at", Moment, nullable=False),
    Column("kind", Text, nullable=False),
    Column("source", Text, nullable=False),  # the names of the files
)
Table(
    "interactions",
    metadata,
    # The key of `user_id`, or for a guest that of `order_id`. Aliases are resolved on reading.
    Column("user_key", BigInteger, nullable=False),
    Column("happened_at", Moment, nullable=False),
    Column("sent_at", Moment),  # the timestamp as sent, by which a retry is recognised
    Column("counts_as", REAL, nullable=False),  # the weight that is learned from
    Column("user_id", Id),
    Column("item_id", Id, nullable=False),
    Column("type", Text),
    Column("weight", Double),
    Column("rating", Double),
    Column("id", Id),
    Column("quantity", Double),
    Column("price", Double),
    Column("order_id", Id),
    Column("ranking_id", Id),
    Column("import_number", Integer),  # not a foreign key, whose check would slow every imported row
    Index("interactions_by_user", "user_key", "happened_at"),
    Index("interactions_sent_ahead", "user_key", postgresql_where=text("sent_at > happened_at")),
    Index("interactions_from_rankings", "happened_at", postgresql_where=text("ranking_id IS NOT NULL")),
    # A refund may name only its order. Imported rows are left out, so that imports do not pay for this.
    Index(
        "interactions_by_order",
        "order_id",
        postgresql_where=text("order_id IS NOT NULL AND import_number IS NULL"),
    ),
    Index("interactions_by_id", "id", unique=True, postgresql_where=text("id IS NOT NULL")),
)
