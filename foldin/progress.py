"""How long work reports to whoever is watching."""

from collections.abc import Callable

# Takes the stage's name, how much of it is done, and its total. It may raise, to cancel the work.
Progress = Callable[[str, int, int], None]


def quiet(stage: str, done: int, total: int) -> None:
    """Report to nobody."""
