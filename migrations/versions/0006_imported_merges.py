"""Record where each merge came from, so that an import's merges can be undone."""

from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.execute("ALTER TABLE foldin.aliases ADD import_number integer, ADD first_into_key bigint")
