"""What the public key may ask of a placement, and what it is told."""

from foldin.data.catalogue.catalogue import ALL_FIELDS
from foldin.data.catalogue.language import ID_FIELD
from foldin.errors import Refused
from foldin.placements.plans import Plan
from foldin.ranking.answers import tested_fields
from foldin.schemas.placements import PlacementQuery, PlacementRanking


def not_public(name: str) -> Refused:
    """One answer whether or not the placement exists."""
    return Refused(
        403, f'the public key may only ask placements with "public": true, and "{name}" is none', "name"
    )


def check_request(plan: Plan, request: PlacementQuery) -> None:
    """A filter reveals the fields that it tests, so it may test only those that are returned anyway."""
    if request.candidates is not None:
        raise Refused(403, "the public key may not send candidates", "candidates")
    returned = {ID_FIELD, *(plan.main.query.fields or ())}
    if request.filter and ALL_FIELDS not in returned and (hidden := tested_fields(request.filter) - returned):
        cause = f'the placement does not return "{min(hidden)}"'
        raise Refused(403, f"the public key may filter only by returned fields, and {cause}", "filter")


def redact(ranking: PlacementRanking) -> None:
    """Explanations name features and past items. Warnings name the fields of the placement's own rules."""
    ranking.pop("warnings", None)
    ranking.pop("skipped", None)
    for item in ranking["items"]:
        item.pop("explanation", None)
