"""Give each entry of the change log a format, and a count of the edits that can be learned from."""

from alembic import op

revision = "0002"
down_revision = "0001"

# A process of version 0.1.0 names no format, and must not write once the database is upgraded.
# It answers an error of class 55 with a 503, which its callers retry on another replica.
CHANGES = """
CREATE OR REPLACE FUNCTION foldin.refuse_older_writer() RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'it has been upgraded, so upgrade this process too' USING ERRCODE = '55000';
END $$;

ALTER TABLE foldin.changes ADD format integer NOT NULL DEFAULT 1, ADD described bigint NOT NULL DEFAULT 0;
ALTER TABLE foldin.changes ALTER format SET DEFAULT foldin.refuse_older_writer();
"""


def upgrade() -> None:
    op.execute(CHANGES)
