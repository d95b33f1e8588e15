"""A small shop with planted tastes: items in categories a and b, and users who each like one category."""

import numpy as np


def shop_items(count=60):
    """Items `a0`, `b0`, `a1`, ..."""
    return [{"id": f"{kind}{k}", "features": {"category": kind}} for k in range(count // 2) for kind in "ab"]


def shop_interactions(users=40, items=60, likes=12, seed=0):
    """Users `ua0`, `ub0`, `ua1`, ..., where `ua3` likes items of category a."""
    rng = np.random.default_rng(seed)
    return [
        {"user_id": f"u{kind}{k}", "item_id": f"{kind}{item}"}
        for k in range(users // 2)
        for kind in "ab"
        for item in rng.choice(items // 2, likes, replace=False)
    ]
