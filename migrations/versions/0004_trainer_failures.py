"""Record the trainer's failures, and let a publication cover the interactions."""

from alembic import op

revision = "0004"
down_revision = "0003"

# Postgres refuses to delete from a published table that has no replica identity. Every other table has a
# primary key, which serves as one.
CHANGES = """
ALTER TABLE foldin.interactions REPLICA IDENTITY FULL;

ALTER TABLE foldin.training RENAME epoch TO fencing_token;
ALTER TABLE foldin.training RENAME error TO rejection;
ALTER TABLE foldin.training
    ADD previous_arrivals bigint NOT NULL DEFAULT 0,
    ADD building text,
    ADD failures jsonb NOT NULL DEFAULT '{}';
"""


def upgrade() -> None:
    op.execute(CHANGES)
