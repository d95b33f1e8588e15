"""The filter language written the slow, obvious way, and random records and filters to try it on."""

import operator

from hypothesis import strategies as st

BIG = 2**53
VALUES = ["a", "b", "ab", "", "é", "1", "true", True, False, 0, 1, 1.0, -2.5, 7, BIG, BIG + 1, float(BIG)]
FEATURES, ATTRIBUTES = ["brand", "tags"], ["stock", "box"]
PATHS = [*FEATURES, *ATTRIBUTES, "box.a", "tags.a", "id", "nothing"]
ORDERS = {"$lt": operator.lt, "$lte": operator.le, "$gt": operator.gt, "$gte": operator.ge}


def kind(value):
    return float if type(value) is int else type(value)


def values_at(value, path):
    if isinstance(value, list):
        return [found for member in value for found in values_at(member, path)]
    if not path:
        return list(value) if isinstance(value, dict) else [value]
    inner = value.get(path[0]) if isinstance(value, dict) else None
    return [] if inner is None else values_at(inner, path[1:])


def values_of(record, name):
    return values_at({**record.get("features", {}), **record.get("attributes", {})}, name.split("."))


def holds(values, name, operand):
    if name in ORDERS:
        return any(kind(value) is kind(operand) and ORDERS[name](value, operand) for value in values)
    match name:
        case "$eq":
            equal = any(kind(value) is kind(operand) and value == operand for value in values)
            return equal or (operand is None and not values)
        case "$in":
            return any(holds(values, "$eq", member) for member in operand)
        case "$exists":
            return bool(values) == operand
    return not holds(values, {"$ne": "$eq", "$nin": "$in"}[name], operand)


def matches(record, filter):
    def part(name, test):
        if name in ("$and", "$or"):
            return (all if name == "$and" else any)(matches(record, inner) for inner in test)
        values = [record["id"]] if name == "id" else values_of(record, name)
        tests = test if isinstance(test, dict) else {"$eq": test}
        return all(holds(values, *pair) for pair in tests.items())

    return all(part(*pair) for pair in filter.items())


def random_record(rng, item_id):
    def scalar():
        return rng.choice(VALUES)

    def feature():
        members = [scalar() for _ in range(rng.randrange(4))]
        return rng.choice([scalar(), scalar(), members, {rng.choice("ab"): rng.choice([0.5, 1])}, None])

    def attribute():
        return rng.choice([feature(), scalar(), {"a": feature()}, [{"a": scalar()}, None, [scalar()]]])

    return {
        "id": item_id,
        "features": {name: feature() for name in FEATURES if rng.random() < 0.8},
        "attributes": {name: attribute() for name in ATTRIBUTES if rng.random() < 0.8},
        "available": rng.random() < 0.9,
    }


values = st.sampled_from([*VALUES, "i1", "i2"])
operands = values | st.none()
tests = operands | st.lists(
    st.tuples(st.sampled_from(["$eq", "$ne"]), operands)
    | st.tuples(st.sampled_from(["$in", "$nin"]), st.lists(operands, max_size=5))
    | st.tuples(st.sampled_from(list(ORDERS)), values)
    | st.tuples(st.just("$exists"), st.booleans()),
    min_size=1,
    max_size=2,
).map(dict)
filters = st.recursive(
    st.dictionaries(st.sampled_from(PATHS), tests, min_size=1, max_size=2),
    lambda inner: st.dictionaries(
        st.sampled_from(["$or", "$and"]), st.lists(inner, min_size=1, max_size=3), min_size=1, max_size=1
    ),
    max_leaves=4,
)
