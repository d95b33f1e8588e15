"""Record the trainer's failures, and what a rollback has to learn."""

from alembic import op

revision = "0004"
down_revision = "0003"

CHANGES = """
ALTER TABLE foldin.training RENAME epoch TO fencing_token;
ALTER TABLE foldin.training RENAME error TO rejection;
ALTER TABLE foldin.training
    ADD previous_arrivals bigint NOT NULL DEFAULT 0,
    ADD snapshot_wanted bigint NOT NULL DEFAULT 0,
    ADD building text,
    ADD failures jsonb NOT NULL DEFAULT '{}';
"""


def upgrade() -> None:
    op.execute(CHANGES)
