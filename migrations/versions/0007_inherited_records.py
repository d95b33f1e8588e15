"""Record who inherited a visitor's record, so that undoing the merge can take it back."""

from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.execute('ALTER TABLE foldin.aliases ADD heir_id text COLLATE "C"')
