"""Clients that keep writing through any fault, and the check that nothing they were promised is lost."""

import itertools
import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import psycopg

from tests.processes import Api
from tests.shop import shop_items
from tests.waiting import wait_for


class Writers:
    """Each sends new users' events in batches of random size, retrying until they are acknowledged."""

    def __init__(self, port, count=3, pause=0.05, seed=0):
        self.acknowledged = []
        self.unanswered = 0
        self.pause = pause
        self.finishing = threading.Event()
        self.retrying = True
        self.pool = ThreadPoolExecutor(count)
        self.running = [
            self.pool.submit(self._write, Api(port), f"w{seed}.{writer}") for writer in range(count)
        ]

    def _write(self, api, writer):
        rng = random.Random(writer)
        for number in itertools.count():
            user, kind = f"{writer}-{number}", rng.choice("ab")
            events = [
                {"user_id": user, "item_id": f"{kind}{item}", "id": f"{user}/{item}"}
                for item in rng.sample(range(30), 12)
            ]
            while events:
                size = rng.choice((1, 4, 12))
                batch, events = events[:size], events[size:]
                while not api.try_to_store("/interactions", batch):
                    if not self.retrying:
                        return
                    self.unanswered += 1
                    time.sleep(0.1)
                self.acknowledged += batch
                if self.finishing.wait(self.pause):
                    return

    def wait_for_a_write(self):
        # Each writer may still be reading an answer that was sent before the fault.
        enough = len(self.acknowledged) + 12 * len(self.running) + 1
        wait_for(lambda: len(self.acknowledged) >= enough or [w.result() for w in self.running if w.done()])

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.retrying &= not failure
        self.finishing.set()
        self.pool.shutdown()
        for writer in self.running:
            writer.result()


def assert_stored_once_and_learned(acknowledged, database_url, api):
    """Prints the counts, for `pytest -s`."""
    model = api.settle()
    with psycopg.connect(database_url) as conn:
        rows = conn.execute("SELECT user_id, item_id FROM foldin.interactions").fetchall()
    stored = Counter(row for row in rows if row[0].startswith("w"))
    promised = Counter((event["user_id"], event["item_id"]) for event in acknowledged)
    lost, extra = (promised - stored).total(), (stored - promised).total()
    print(f"\nevents acknowledged: {len(acknowledged)}, lost: {lost}, stored twice: {extra}")
    assert (lost, extra) == (0, 0)
    assert (model["interactions"], model["pending"]) == (len(rows), 0)

    histories = defaultdict(set)
    for user, item in promised:
        histories[user].add(item)
    catalogue = {item["id"] for item in shop_items()}
    to_taste = 0
    for user, seen in histories.items():
        ranked = api.recommend(user_id=user, n=100)
        assert catalogue - set(ranked) == seen, "the service has exactly this user's history"
        to_taste += ranked[0][0] == min(seen)[0]
    assert to_taste >= 0.9 * len(histories)
