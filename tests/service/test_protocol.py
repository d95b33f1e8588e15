"""Answers that skip ASGI's messages are the same HTTP as those that do not."""

import json
import re

from tests.service.checks import begin, get_head, post_head


def test_pipelined_requests_each_get_their_own_body_and_answer(shared):
    shared.store("/items", [{"id": name} for name in "abc"])
    bodies = [json.dumps({"candidates": [name]}).encode() for name in "abc"]
    posts = b"".join(post_head("/recommend", len(body)) + body for body in bodies)
    last = get_head("/recommend?candidates=a").replace(b"\r\n\r\n", b"\r\nConnection: close\r\n\r\n")

    with begin(shared, posts + get_head("/recommend").replace(b"GET", b"HEAD") + last) as connection:
        received = connection.makefile("rb").read()

    answers = received.split(b"HTTP/1.1 200 OK\r\n")[1:]
    assert [re.findall(rb'"id":"(\w)"', answer) for answer in answers] == [[b"a"], [b"b"], [b"c"], [], [b"a"]]
    assert [b"connection: close" in answer for answer in answers] == [False] * 4 + [True]
    assert all(b"date: " in answer and b"x-request-id: " in answer for answer in answers)
