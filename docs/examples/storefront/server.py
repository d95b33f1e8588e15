"""Stands in for a shop's own server: it serves the page, and signs a token for whoever signs in.

It asks for no password, so anyone can be any customer. That is why it listens on loopback only.
"""

import argparse
import json
import os
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

import httpx
import jwt

TOKEN_SECONDS = 3_600
IN_STOCK = {"filter": {"stock": {"$gt": 0}}, "fields": ["title", "price", "brand"]}
PLACEMENTS = {
    "shop-home": {"ranking": "recommend", "params": IN_STOCK | {"n": 8, "exclude_seen": ["purchase"]}},
    "shop-product": {"ranking": "similar", "params": IN_STOCK | {"n": 4}, "fallback": "popular"},
    "shop-cart": {"ranking": "together", "params": IN_STOCK | {"n": 4}, "fallback": "popular"},
}


class Shop(SimpleHTTPRequestHandler):
    def __init__(self, *arguments, foldin):
        self.foldin = foldin
        super().__init__(*arguments, directory=Path(__file__).parent)

    def do_GET(self):
        if self.path == "/config.json":
            self.answer({"url": self.foldin, "publicKey": os.environ["FOLDIN_PUBLIC_KEY"]})
        else:
            super().do_GET()

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        if self.path != "/sign-in" or "customer" not in form:
            return self.send_error(400, "Post a customer to /sign-in")
        # A real shop checks the password here, and takes the id from its own records.
        claims = {"sub": form["customer"][0], "exp": int(time.time()) + TOKEN_SECONDS}
        token = jwt.encode(claims, os.environ["FOLDIN_TOKEN_SECRET"], "HS256")
        self.answer({"id": claims["sub"], "token": token, "expires": claims["exp"]})

    def answer(self, value):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


def create_placements(foldin):
    """`if_version: 0` creates a placement only if it is missing, so edits in the console are kept."""
    headers = {"Authorization": f"Bearer {os.environ['FOLDIN_API_KEY']}"}
    for name, definition in PLACEMENTS.items():
        body = definition | {"public": True, "if_version": 0}
        answer = httpx.put(f"{foldin}/placements/{name}", json=body, headers=headers, timeout=30)
        if answer.status_code not in (200, 409):
            raise SystemExit(f"foldin refused the placement {name}: {answer.text}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--foldin", default="http://127.0.0.1:8000", help="where foldin listens")
    parser.add_argument("--port", type=int, default=8080)
    options = parser.parse_args()
    for variable in ("FOLDIN_API_KEY", "FOLDIN_PUBLIC_KEY", "FOLDIN_TOKEN_SECRET"):
        if not os.environ.get(variable):
            parser.error(f"set {variable} to the value that foldin has")
    create_placements(options.foldin)
    server = ThreadingHTTPServer(("127.0.0.1", options.port), partial(Shop, foldin=options.foldin))
    print(f"The shop is at http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
