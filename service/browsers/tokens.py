"""User tokens: the shop's server signs one to say which known user a page may act for."""

import jwt
from pydantic import SecretStr, ValidationError

from foldin.errors import Refused
from foldin.schemas.segment import ID


def user_of(token: str, secret: SecretStr | None) -> str:
    if secret is None:
        raise Refused(403, "user_token: tokens need the setting token_secret", "user_token")
    try:
        # `sub` may be an integer, as any id may. `iat` would fail if the shop's clock is a little ahead.
        claims = jwt.decode(
            token.encode(errors="replace"),
            secret.get_secret_value(),
            algorithms=["HS256"],
            options={"require": ["sub", "exp"], "verify_sub": False, "verify_iat": False},
        )
        return ID.validate_python(claims["sub"])
    except ValidationError:
        cause = "its sub is not an id"
    except jwt.InvalidTokenError as error:
        cause = str(error)
    raise Refused(401, f"user_token: is not valid: {cause}", "user_token")
