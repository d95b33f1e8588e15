"""Add placements, and the record of what they served."""

from alembic import op

revision = "0005"
down_revision = "0004"

TABLES = """
CREATE TABLE foldin.placements (
    name text COLLATE "C",
    version integer,
    period integer NOT NULL,
    saved_at timestamptz NOT NULL,
    has_variants boolean NOT NULL,
    definition json,
    PRIMARY KEY (name, version)
);
CREATE INDEX placements_by_time ON foldin.placements (saved_at);

CREATE TABLE foldin.served (
    stored_at timestamptz NOT NULL,
    served_at timestamptz NOT NULL,
    user_key bigint,
    version integer NOT NULL,
    page_offset smallint NOT NULL,
    id text COLLATE "C" NOT NULL,
    placement text COLLATE "C" NOT NULL,
    variant text COLLATE "C" NOT NULL,
    user_id text COLLATE "C",
    item_ids json NOT NULL,
    item_keys bytea NOT NULL
) PARTITION BY RANGE (served_at);
ALTER TABLE foldin.served REPLICA IDENTITY FULL;
CREATE INDEX served_by_placement ON foldin.served (placement, stored_at);
CREATE INDEX served_by_user ON foldin.served (user_key);

CREATE TABLE foldin.kept_variants (
    user_key bigint,
    placement text COLLATE "C",
    period integer NOT NULL,
    visitor_key bigint NOT NULL,
    stored_at timestamptz NOT NULL,
    PRIMARY KEY (user_key, placement)
);
CREATE INDEX kept_variants_by_time ON foldin.kept_variants (stored_at);

CREATE TABLE foldin.user_changes (
    stored_at timestamptz,
    user_key bigint,
    into_key bigint,
    PRIMARY KEY (stored_at, user_key)
);
"""


def upgrade() -> None:
    op.execute(TABLES)
