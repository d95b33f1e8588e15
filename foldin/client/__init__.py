"""A typed client for the HTTP routes.

>>> with Client("http://127.0.0.1:8000") as shop:
...     shop.add_interactions([{"user_id": "u1", "item_id": "sku-1", "type": "purchase"}])
...     shop.recommend(user_id="u1", n=5, filter={"price": {"$lt": 50}})
"""

from foldin.client.connection import RequestFailed
from foldin.client.routes import Client

__all__ = ["Client", "RequestFailed"]
