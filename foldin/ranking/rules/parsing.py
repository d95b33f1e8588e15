"""A query's filters and boosts, read into conditions."""

from typing import NamedTuple

from foldin.data.catalogue.language import EVERYTHING, Condition, ItemValues, Parser, Value, all_of
from foldin.schemas.queries import Filter, ItemQuery


class Rules(NamedTuple):
    filter: Condition
    boosts: list[tuple[Condition, float]]


NO_RULES = Rules(EVERYTHING, [])
MOST_KEPT, LONGEST_KEPT = 1_024, 1_000
_parsed: dict[str, Rules] = {}


class ItemFields:
    """Stands in for an item while a filter is checked, and notes the fields that `$item` reads of it."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def __call__(self, name: str) -> list[Value]:
        self.names.add(name)
        return []


def parse_rules(query: ItemQuery, item_values: ItemValues, second_filter: Filter | None = None) -> Rules:
    if not query.filter and not query.boost and not second_filter:
        return NO_RULES
    # `repr` is exact, and is far quicker than parsing, which a request would otherwise do twice.
    text = repr((query.filter, second_filter, [(rule.filter, rule.by) for rule in query.boost or ()]))
    if (rules := _parsed.get(text)) is None:
        rules = _parse(query, item_values, second_filter)
        if len(text) <= LONGEST_KEPT and "$item" not in text and "$ago" not in text:
            if len(_parsed) >= MOST_KEPT:
                _parsed.clear()
            _parsed[text] = rules
    return rules


def _parse(query: ItemQuery, item_values: ItemValues, second_filter: Filter | None) -> Rules:
    parser = Parser(item_values)
    condition = parser.parse(query.filter or {})
    if second_filter:
        condition = all_of(condition, Parser(item_values).parse(second_filter))
    boosts = [
        (parser.parse(rule.filter, f"boost[{at}].filter"), rule.by)
        for at, rule in enumerate(query.boost or ())
    ]
    return Rules(condition, boosts)
