"""What `explore` and `rotate` gain in a simulated shop, and what they cost where they cannot help.

A real placement answers in process, and the real model is trained again each night on the clicks so far.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from statistics import mean, median
from typing import Any, NamedTuple

import numpy as np

from benchmarks import report
from benchmarks.report import Row
from foldin.arrays.keys import USERS
from foldin.data.changes import Entry, NewInteractions, Position, PutItems, factorize
from foldin.placements.composition import compose
from foldin.placements.placement import Placement
from foldin.placements.plans import checked
from foldin.placements.rotation import Rotation
from foldin.retrieval.indexes import ItemIndexes
from foldin.schemas.placements import Definition, PlacementQuery
from foldin.settings import Settings
from foldin.snapshot import Snapshot
from foldin.store.placements.definitions import Saved
from foldin.trainer.fit.learner import Learner

SHOPPERS, VISITS_A_DAY, OLD_ITEMS, NEW_ITEMS, CATEGORIES, SLOTS = 1_000, 400, 300, 5, 6, 10
START, DAY = 1_800_000_000, 86_400
PAST_VIEWS = 150  # of random items, by each shopper, before the placement starts
OTHER_CATEGORIES = 0.25  # a shopper's chance of a click there, relative to their own category
GOOD_NEW_ITEM = 0.6  # its chance of a click; an ordinary item's is about 0.1
FOUND_SHARE = 0.25
LAST_DAY, COUNTED_DAYS = 25, 10


@dataclass
class World:
    seed: int
    good_new_item: bool = False
    patience: float = 1  # each showing that a shopper ignores multiplies their chance of a click by this


class Day(NamedTuple):
    clicks: int
    good_item_reach: float  # among the day's visitors who had not had it, the share whose ranking held it


def _trained(items: list[dict[str, Any]], clicks: list[tuple[int, int, float]]) -> Snapshot:
    users, clicked, times = zip(*clicks, strict=True)
    events = NewInteractions(
        USERS.keys(map(str, users)),
        *factorize([str(item) for item in clicked]),
        *factorize(["click"] * len(clicks)),
        np.ones(len(clicks), np.float32),
        np.array(times, np.float64),
    )
    stored, settings = Snapshot.empty(), Settings(threads=1)
    for seq, change in enumerate((PutItems(items), events), 1):
        stored.apply(Entry(Position(seq), change))
    stored.corpus.sequences.compact()
    stored.corpus.histories.compact()
    scorer = Learner.fit(stored.corpus, settings.model, 1).scorer(1)
    return Snapshot(stored.corpus, stored.catalogue, scorer, ItemIndexes(), 1)


def days(world: World, **keys: Any) -> Iterator[Day]:
    """Each visit is to the placement, and to one random item, as through a search. The last item is new."""
    rng, count = np.random.default_rng(world.seed), OLD_ITEMS + NEW_ITEMS
    categories, quality = rng.integers(CATEGORIES, size=count), rng.beta(2, 18, count)
    quality[OLD_ITEMS:] = 0.01
    quality[-1] = GOOD_NEW_ITEM if world.good_new_item else 0.01
    likes = rng.integers(CATEGORIES, size=SHOPPERS)[:, None] == categories
    chances = quality * np.where(likes, 1, OTHER_CATEGORIES)
    items = [{"id": str(k), "features": {"category": f"c{categories[k]}"}} for k in range(count)]
    past = rng.random((SHOPPERS, OLD_ITEMS)) < chances[:, :OLD_ITEMS] * PAST_VIEWS / OLD_ITEMS
    clicks = [(user, item, START - 60 * DAY * rng.random()) for user, item in np.argwhere(past).tolist()]
    chances[:, :OLD_ITEMS][past] = 0  # nobody clicks on an item twice

    definition = checked(Definition(ranking="recommend", params={"n": SLOTS}, **keys))
    placement = Placement(Saved("home", 1, 1, datetime.now(UTC), definition), Rotation())
    placement.rng = np.random.default_rng(world.seed)
    for day in range(1_000):
        snapshot, clicked, reached = _trained(items, clicks), 0, []
        for k, user in enumerate(rng.choice(SHOPPERS, VISITS_A_DAY, replace=False).tolist()):
            now = START + DAY * (day + k / VISITS_A_DAY)
            visit = placement.visit(snapshot, PlacementQuery(user_id=str(user)), now)
            ranking, item_keys = compose(visit)
            placement.serve(visit, ranking, item_keys)
            if chances[user, -1]:
                reached.append(
                    any(one["id"] == str(count - 1) and "via" not in one for one in ranking["items"])
                )
            shown = np.array([*(int(one["id"]) for one in ranking["items"]), rng.integers(count)])
            hits = rng.random(len(shown)) < chances[user, shown]
            clicked += int(hits[:-1].sum())
            clicks += [(user, item, now + 1) for item in set(shown[hits].tolist())]
            chances[user, shown] *= np.where(hits, 0, world.patience)
        yield Day(clicked, mean(reached))


def days_to_find(world: World, limit: int, **keys: Any) -> int:
    """The first day on which the ranking itself gives the good item to a quarter of the visitors."""
    numbered = zip(range(1, limit), days(world, **keys), strict=False)
    return next((number for number, day in numbered if day.good_item_reach >= FOUND_SHARE), limit)


def total_clicks(world: World, count: int, **keys: Any) -> int:
    return sum(day.clicks for _, day in zip(range(count), days(world, **keys), strict=False))


def finding(seeds: range) -> list[Row]:
    rows: list[Row] = []
    for explore in (0, 0.1):
        found = [days_to_find(World(seed, good_new_item=True), LAST_DAY, explore=explore) for seed in seeds]
        rows.append({"explore": str(explore), "median day": median(found), "each run": str(found)})
    return rows


def change_in_clicks(seeds: range, patience: float, **keys: Any) -> Row:
    worlds = [World(seed, patience=patience) for seed in seeds]
    plain, changed = (
        [total_clicks(world, COUNTED_DAYS, **given) for world in worlds] for given in ({}, keys)
    )
    return {
        "with": str(keys),
        "shoppers": "tire of an item" if patience < 1 else "never tire",
        "clicks without": sum(plain),
        "clicks with": sum(changed),
        "change": f"{sum(changed) / sum(plain) - 1:+.1%}",
        "each run": ", ".join(f"{new / old - 1:+.1%}" for new, old in zip(changed, plain, strict=True)),
    }


def main() -> None:
    parser = report.options(__doc__, data=False)
    parser.add_argument("feature", choices=["explore", "rotate"])
    parser.add_argument("--runs", type=int, default=5)
    given = parser.parse_args()
    seeds = range(given.runs)
    if given.feature == "explore":
        tables = {
            f"Finding a good new item, giving up on day {LAST_DAY}": finding(seeds),
            "Where no new item is good": [change_in_clicks(seeds, 1, explore=0.1)],
        }
    else:
        tables = {"Rotation": [change_in_clicks(seeds, patience, rotate=True) for patience in (0.5, 1)]}
    report.publish(given.out, f"placement-{given.feature}", tables)


if __name__ == "__main__":
    main()
