"""The version of all that foldin derives from the facts: log entries, generations and snapshots."""

from foldin.errors import UnreadableFormat

# Raise this when the fields or the meaning of any of them change. `migrate` then has them made again.
FORMAT = 3


def check_format(what: str, stored: int) -> None:
    if stored != FORMAT:
        advice = "upgrade foldin" if stored > FORMAT else "run `foldin migrate`"
        raise UnreadableFormat(f"{what} has format {stored}, but this foldin reads {FORMAT}; {advice}")
