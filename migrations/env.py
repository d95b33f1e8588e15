"""Alembic's entry point. `foldin.store.migrate` supplies the connection and holds the lock."""

from alembic import context

from foldin.store.schema import SCHEMA

context.configure(connection=context.config.attributes["connection"], version_table_schema=SCHEMA)
context.run_migrations()
