"""What the service is measured against: a FastAPI route that does nothing, and LightFM behind FastAPI.

LightFM is served as its users do at best: representations computed once, then NumPy for each request.
"""

import argparse

import numpy as np
import orjson
import polars as pl
import uvicorn
from fastapi import FastAPI, Response
from lightfm import LightFM
from scipy import sparse

from foldin.arrays import Array
from foldin.cli.demo_data import data_folder


def create_app(dim: int) -> FastAPI:
    purchases = pl.read_parquet(data_folder() / "transactions.parquet").cast(pl.String)
    products = pl.read_parquet(data_folder() / "products.parquet")["product_id"].cast(pl.String)
    item_ids = pl.concat([products, purchases["product_id"]]).unique().to_list()
    item_rows = {id: row for row, id in enumerate(item_ids)}
    user_rows = {id: row for row, id in enumerate(purchases["household_id"].unique())}
    pairs = (
        purchases["household_id"].replace_strict(user_rows),
        purchases["product_id"].replace_strict(item_rows),
    )
    seen = sparse.csr_matrix((np.ones(len(purchases)), pairs), shape=(len(user_rows), len(item_rows)))
    model = LightFM(dim, loss="warp", random_state=0).fit(seen, epochs=1)  # more would not change its speed
    (biases, items), (_, users) = model.get_item_representations(), model.get_user_representations()
    directions = items / np.linalg.norm(items, axis=1, keepdims=True)
    app = FastAPI()

    def best(scores: Array) -> Response:
        rows = np.argpartition(scores, -10)[-10:]
        ranked = [
            {"id": item_ids[row], "score": float(scores[row])} for row in rows[np.argsort(-scores[rows])]
        ]
        return Response(orjson.dumps({"items": ranked}), media_type="application/json")

    @app.get("/nothing")
    async def nothing() -> Response:
        return Response(b"{}", media_type="application/json")

    @app.get("/recommend")
    async def recommend(user_id: str) -> Response:
        row = user_rows[user_id]
        scores = items @ users[row] + biases
        scores[seen.indices[seen.indptr[row] : seen.indptr[row + 1]]] = -np.inf
        return best(scores)

    @app.get("/similar")
    async def similar(item_id: str) -> Response:
        scores = directions @ directions[item_rows[item_id]]
        scores[item_rows[item_id]] = -np.inf
        return best(scores)

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--dim", type=int, required=True)
    given = parser.parse_args()
    uvicorn.run(create_app(given.dim), port=given.port, loop="uvloop", http="httptools", log_level="warning")
