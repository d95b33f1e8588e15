"""Whom a placement's ranking is for, when the request may come from a page."""

from pydantic import Field, SecretStr

from foldin.data.corpus import Corpus
from foldin.errors import InvalidInput, Refused
from foldin.schemas.placements import PlacementQuery
from foldin.schemas.records import Id, Text
from foldin.schemas.segment import VISITOR_PREFIX
from foldin.service.browsers.tokens import user_of


class VisitorQuery(PlacementQuery):
    """Whom and what a placement's ranking is for. Its rules hold beside the placement's own."""

    anonymous_id: Id | None = Field(None, description="A visitor: `x` is the user `anon:x`.")
    user_token: Text | None = Field(
        None,
        description="A JWT whose `sub` is the user, signed with `token_secret`. It overrides `anonymous_id`.",
    )


def identify(query: VisitorQuery, public: bool, secret: SecretStr | None) -> bool:
    """Sets the query's `user_id`, and returns whether it rests on an anonymous id alone."""
    if query.user_id is not None:
        if public:
            raise Refused(
                403, "the public key may not name a user; send anonymous_id or user_token", "user_id"
            )
        if query.anonymous_id or query.user_token:
            raise InvalidInput("user_id: cannot be sent with anonymous_id or user_token", "user_id")
    elif query.user_token:
        query.user_id = user_of(query.user_token, secret)
    elif query.anonymous_id:
        query.user_id = VISITOR_PREFIX + query.anonymous_id
        return True
    return False


def check_unmerged(corpus: Corpus, query: VisitorQuery) -> None:
    if query.user_id and corpus.is_merged(query.user_id):
        message = "this visitor has logged in; send their user_token, or a new anonymous_id after logging out"
        raise Refused(403, message, "anonymous_id")
