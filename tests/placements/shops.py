"""Placements served in process, with no database."""

from datetime import UTC, datetime

from foldin.placements.composition import compose
from foldin.placements.placement import Placement
from foldin.placements.plans import checked
from foldin.placements.rotation import Rotation
from foldin.schemas.placements import Definition, PlacementQuery
from foldin.store.placements.definitions import Saved
from tests.ranking.shops import ids, untrained

NOW = datetime(2027, 2, 10, tzinfo=UTC).timestamp()


def best_sellers(count=100, **features):
    """Items `i0`, `i1`, ... in falling order of popularity. Keywords map their numbers to features."""
    items = [
        {"id": f"i{k}", "features": {name: of(k) for name, of in features.items()}} for k in range(count)
    ]
    return untrained(items, [(f"fan{fan}", f"i{k}") for k in range(count) for fan in range(count - k)])


def in_sizes(count=30):
    """Products `p0`, `p1`, ... in falling order of popularity, each in three sizes that sell alike."""
    sizes = [(k, f"p{k}-{size}") for k in range(count) for size in "sml"]
    items = [{"id": key, "group": f"p{k}", "text": "Cotton shirt"} for k, key in sizes]
    return untrained(items, [(f"fan{fan}", key) for k, key in sizes for fan in range(count - k)])


def products(keys):
    return [int(key.split("-")[0][1:]) for key in keys]


def numbered(*numbers):
    return [f"i{k}" for k in numbers]


class Served:
    def __init__(self, snapshot, ranking="popular", rotation=None, name="row", **keys):
        self.snapshot, self.now, self.rotation = snapshot, NOW, rotation or Rotation(1_000)
        definition = checked(Definition(ranking=ranking, **keys))
        self.placement = Placement(Saved(name, 1, 1, datetime.now(UTC), definition), self.rotation)

    def answer(self, **request):
        visit = self.placement.visit(self.snapshot, PlacementQuery(**request), self.now)
        ranking, keys = compose(visit)
        self.placement.serve(visit, ranking, keys)
        return ranking

    def ids(self, **request):
        return ids(self.answer(**request))
