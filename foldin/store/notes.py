"""Small named JSON values that processes share, such as the generated key and the latest evaluation."""

from typing import Any

import orjson
from sqlalchemy import Connection

from foldin.store.database import one, run

EVALUATION = "evaluation"


def get_note(conn: Connection, name: str) -> Any:
    return one(conn, "SELECT value FROM foldin.notes WHERE name = %(name)s", name=name)


def put_note(conn: Connection, name: str, value: object, *, replace: bool = True) -> bool:
    """Whether the value was written. Without `replace`, the first of several writers wins."""
    return bool(
        run(
            conn,
            """INSERT INTO foldin.notes VALUES (%(name)s, %(value)s::json)
               ON CONFLICT (name) DO UPDATE SET value = excluded.value WHERE %(replace)s""",
            name=name,
            value=orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode(),
            replace=replace,
        ).rowcount
    )
