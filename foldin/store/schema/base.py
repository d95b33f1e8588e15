"""What all the tables share."""

from sqlalchemy import (
    DateTime,
    MetaData,
    Text,
)

SCHEMA = "foldin"  # a schema of its own, since the database may be the shop's
metadata = MetaData(schema=SCHEMA)
Moment = DateTime(timezone=True)
Id = Text(collation="C")
