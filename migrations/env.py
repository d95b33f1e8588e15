"""Alembic's entry point. `foldin.store.migrate` supplies the connection and holds the lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table_schema="foldin")
context.run_migrations()
