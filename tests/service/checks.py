"""What many tests of the service assert or send."""

import json
import socket
import time
from http.client import HTTPResponse

import jwt
from prometheus_client.parser import text_string_to_metric_families

JSON = {"Content-Type": "application/json"}
KEYS = {"api_key": "private", "read_key": "reading", "public_key": "printed", "token_secret": "s" * 32}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def token(user, seconds=600, secret=KEYS["token_secret"]):
    return jwt.encode({"sub": user, "exp": time.time() + seconds}, secret)


def track(event, sender, id=None, **properties):
    """A sender whose name starts with `anon:` is a visitor."""
    who = {"anonymousId": sender[5:]} if sender.startswith("anon:") else {"userId": sender}
    return {"type": "track", "event": event, "messageId": id, "properties": properties, **who}


def history(served, user, *fields):
    """The user's interactions as sorted tuples of their type, their item and these fields."""
    found = served.get(f"/users/{user}/interactions").json().get("interactions", [])
    return sorted(tuple(map(interaction.get, ("type", "item_id", *fields))) for interaction in found)


def problem(response, status, field=None):
    """Checks that the response is this problem document, and returns its detail."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    document = response.json()
    assert document["status"] == status
    assert document["title"]
    if field is not None:
        assert document["field"] == field
    return document["detail"]


def begin(served, head):
    """Connects, and sends just these bytes. The receive buffer is small, so that unread answers back up."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**14)
    connection.settimeout(60)
    connection.connect((served.base_url.host, served.base_url.port))
    connection.sendall(head)
    return connection


def get_head(url):
    return f"GET {url} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


def post_head(path, length):
    lines = f"POST {path} HTTP/1.1", "Host: localhost", "Content-Type: application/json"
    return "\r\n".join([*lines, f"Content-Length: {length}", "", ""]).encode()


def answer(connection):
    with connection:
        response = HTTPResponse(connection)
        response.begin()
        return response.status, json.loads(response.read())


def clicks(count, user="u", **more):
    return [{"user_id": user, "item_id": f"i{k % 50}", "id": f"{user}/{k}", **more} for k in range(count)]


def samples(client):
    """The metrics, each under its name and its labels' values."""
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    return {
        " ".join([sample.name, *(value for _, value in sorted(sample.labels.items()))]): sample.value
        for family in families
        for sample in family.samples
    }
