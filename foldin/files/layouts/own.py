"""foldin's own exports, whose ids are exactly those that were stored."""

from foldin.files.layouts.layout import Layout

NAME = "an export from foldin"
ITEMS = Layout(NAME, "items", ("id", "features", "text", "vector", "attributes", "available"), keeps_ids=True)
USERS = Layout(NAME, "users", ("id", "features", "text"), keeps_ids=True)
INTERACTIONS = Layout(
    NAME, "interactions", ("userid", "itemid", "type", "weight", "rating", "timestamp", "id"), keeps_ids=True
)
