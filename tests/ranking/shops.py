"""Changes to apply in tests, with no database."""

import numpy as np

from foldin.changes import NewInteractions, factorised
from foldin.keys import USERS
from foldin.weights import USUAL_WEIGHTS


def interactions(events, start=1_700_000_000):
    """Each event is (user, item) or (user, item, type), a second after the one before."""
    types = [event[2] if len(event) > 2 else "view" for event in events]
    return NewInteractions(
        USERS.keys(event[0] for event in events),
        *factorised([event[1] for event in events]),
        *factorised(types),
        np.array([USUAL_WEIGHTS[name] for name in types], np.float32),
        start + np.arange(len(events), dtype=np.float64),
    )
