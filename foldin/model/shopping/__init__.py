"""What is bought together, and what a user comes back to. docs/shopping.md describes the method.

`baskets` cuts events into orders or sessions, and `counts` counts them at each snapshot and as events arrive.
For one query, `signals` turns those counts into a few numbers for each item, which a small `network` scores.
"""

from foldin.model.shopping.network import Network, ShoppingNetworks
from foldin.model.shopping.shopping import Shopping

__all__ = ["Network", "Shopping", "ShoppingNetworks"]
