"""A query's filters and boosts, read into conditions."""

from typing import NamedTuple

from foldin.data.catalogue.language import EVERYTHING, Condition, Parser, all_of
from foldin.ranking.context import NO_CONTEXT, Context
from foldin.schemas.queries import ItemQuery


class Rules(NamedTuple):
    filter: Condition
    boosts: list[tuple[Condition, float]]


NO_RULES = Rules(EVERYTHING, [])


def rules_of(query: ItemQuery, context: Context = NO_CONTEXT) -> Rules:
    if not query.filter and not query.boost and not context.filter:
        return NO_RULES
    parser = Parser()
    return Rules(
        all_of(parser.parse(query.filter or {}), Parser().parse(context.filter or {})),
        [
            (parser.parse(rule.filter, f"boost[{at}].filter"), rule.by)
            for at, rule in enumerate(query.boost or ())
        ],
    )
