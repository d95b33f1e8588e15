"""A generated shop of any size, with skewed popularity and planted tastes."""

from pathlib import Path

import numpy as np
import polars as pl

from foldin.arrays import Array

ITEMS_PER_CATEGORY = 500
CATEGORIES_PER_DEPARTMENT = 20
EVENTS_PER_USER = 25
TASTES_PER_USER = 3
STRAY_SHARE = 0.1  # of events, which ignore the user's tastes
YEAR_SECONDS = 365 * 86_400
FIRST_SECOND = 1_700_000_000


def _skewed(rng: np.random.Generator, choices: int, count: int, power: float = 3) -> Array:
    """Low numbers are the popular ones: at power 3, a tenth of the choices get 46% of the draws."""
    return (choices * rng.random(count) ** power).astype(np.int64)


def _named(prefix: str, numbers: Array) -> pl.Series:
    return prefix + pl.Series(numbers).cast(pl.String)


def categories_of(items: int) -> int:
    """Item k is in category `k % categories_of(items)`."""
    return max(items // ITEMS_PER_CATEGORY, 1)


def item_table(items: int, rng: np.random.Generator) -> pl.DataFrame:
    category = np.arange(items) % categories_of(items)
    department = category // CATEGORIES_PER_DEPARTMENT
    return pl.DataFrame(
        {
            "id": _named("i", np.arange(items)),
            "department": _named("d", department),
            "category": _named("c", category),
            "brand": _named("b", department * 50 + _skewed(rng, 50, items)),
            "colour": _named("colour", _skewed(rng, 16, items, power=2)),
            "price": np.round(rng.lognormal(3, 1, items), 2),
        }
    )


def interaction_table(items: int, events: int, rng: np.random.Generator) -> pl.DataFrame:
    """Each user likes a few neighbouring categories, and mostly the popular items in them."""
    users, categories = max(events // EVENTS_PER_USER, 1), categories_of(items)
    home = _skewed(rng, categories, users, power=1.5)
    tastes = home[:, None] + rng.integers(0, CATEGORIES_PER_DEPARTMENT, (users, TASTES_PER_USER))
    user = _skewed(rng, users, events, power=1.5)
    category = tastes[user, rng.integers(0, TASTES_PER_USER, events)] % categories
    category = np.where(rng.random(events) < STRAY_SHARE, _skewed(rng, categories, events), category)
    item = _skewed(rng, items // categories, events) * categories + category
    seconds = FIRST_SECOND + np.arange(events) * YEAR_SECONDS // events
    return pl.DataFrame({"user_id": _named("u", user), "item_id": _named("i", item), "timestamp": seconds})


def write_shop(folder: Path, items: int, events: int, seed: int = 0) -> tuple[Path, Path]:
    """Parquet files of items and of interactions, for `foldin import`."""
    rng = np.random.default_rng(seed)
    paths = folder / "items.parquet", folder / "interactions.parquet"
    item_table(items, rng).write_parquet(paths[0])
    interaction_table(items, events, rng).write_parquet(paths[1])
    return paths
