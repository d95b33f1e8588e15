"""A simulated shop against two replicas. It keeps its own books, and the report has to equal them.

Shoppers click at planted rates, log in, buy and return things. Events are sent twice, late and out of order.
"""

import itertools
import os
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

import httpx
import psycopg

from benchmarks import report
from benchmarks.processes import started
from foldin.postgres import embedded

PLACEMENT = "simulated"
DEFINITION = {
    "ranking": "recommend",
    "params": {"n": 4, "exclude_seen": False},
    "fallback": "popular",
    "rotate": True,
    "explore": 0.1,
    "variants": {"best-sellers": {"share": 0.4, "ranking": "popular"}},
}
CLICK_CHANCE = {"control": 0.15, "best-sellers": 0.09}  # for each item shown
CENTS = {f"sku-{k}": 199 + 310 * k for k in range(30)}
FIGURES = ("users", "rankings", "clicks", "orders", "revenue", "orders_per_user", "revenue_per_user")
DAY = 86_400


@dataclass
class Line:
    item_id: str
    order_id: str | None
    units: int
    clicked_variant: str | None


@dataclass
class Shopper:
    account: str
    current_id: str
    first_variant: str | None = None
    clicked: dict[str, str] = field(default_factory=dict)  # each item's latest recent click's variant
    lines: list[Line] = field(default_factory=list)


class Shop:
    def __init__(self, replicas: Sequence[httpx.Client], seed: int = 0) -> None:
        self._replicas, self._rng, self._numbers = replicas, Random(seed), itertools.count()
        self._shoppers: list[Shopper] = []
        self._counts: Counter[tuple[str, str]] = Counter()
        self._outbox: list[dict[str, Any]] = []
        self._late: list[dict[str, Any]] = []
        self.happenings: Counter[str] = Counter()

    def _post(self, path: str, body: Any) -> Any:
        return self._rng.choice(self._replicas).post(path, json=body).raise_for_status().json()

    def _happens(self, name: str, chance: float) -> bool:
        self.happenings[name] += (happens := self._rng.random() < chance)
        return happens

    def _event(self, shopper: Shopper, item_id: str, type: str, age: float = 0, **more: Any) -> None:
        event = {"id": f"e{next(self._numbers)}", "user_id": shopper.current_id, "item_id": item_id}
        event |= {"type": type, "timestamp": time.time() - age} | more
        (self._late if self._happens("late events", 0.15) else self._outbox).append(event)
        if self._happens("retries", 0.15):
            self._late.append(event)

    def _browse(self, shopper: Shopper) -> None:
        answer = self._post(f"/placements/{PLACEMENT}/ranking", {"user_id": shopper.current_id})
        variant, source = answer["variant"], {"ranking_id": answer["ranking_id"]}
        shown = [item["id"] for item in answer["items"]]
        shopper.first_variant = shopper.first_variant or variant
        self._counts[variant, "rankings"] += 1
        for item_id in shown:
            if self._rng.random() >= CLICK_CHANCE[variant]:
                continue
            self._counts[variant, "clicks"] += 1
            if self._happens("clicks too old to earn an order", 0.1):
                self._event(shopper, item_id, "click", 8 * DAY, **source)
                continue
            shopper.clicked[item_id] = variant
            for _ in range(1 + self._happens("double clicks", 0.2)):
                self._event(shopper, item_id, "click", **source)
        if self._happens("events that are no clicks", 0.2):
            self._event(shopper, shown[0], "impression", **source)
            self._event(shopper, self._rng.choice(sorted(CENTS.keys() - shown)), "click", **source)

    def _log_in(self, shopper: Shopper) -> None:
        self._post("/users/merge", {"from": shopper.current_id, "into": shopper.account})
        shopper.current_id = shopper.account

    def _buy(self, shopper: Shopper) -> None:
        order_id = f"order-{next(self._numbers)}" if self._rng.random() < 0.7 else None
        clicked = {item_id for item_id in shopper.clicked if self._rng.random() < 0.6}
        for item_id in sorted(clicked | {self._rng.choice(list(CENTS))}):
            line = Line(item_id, order_id, self._rng.randint(1, 3), shopper.clicked.get(item_id))
            shopper.lines.append(line)
            sale = {"quantity": line.units, "price": CENTS[item_id] / 100, "order_id": order_id}
            self._event(shopper, item_id, "purchase", **sale)

    def _send_back(self, shopper: Shopper, item_id: str) -> None:
        line = [line for line in shopper.lines if line.units and line.item_id == item_id][-1]
        line.units -= (units := self._rng.randint(1, line.units))
        price = self._rng.choice([CENTS[item_id] / 100, None])
        if line.order_id and self._happens("returns that name only their order", 0.3):
            self._event(shopper, item_id, "refund", quantity=units, order_id=line.order_id, user_id=None)
        else:
            order_id = self._rng.choice([line.order_id, None])
            self._event(shopper, item_id, "purchase", quantity=-units, price=price, order_id=order_id)

    def _visit(self, shopper: Shopper) -> None:
        self._browse(shopper)
        if shopper.current_id != shopper.account and self._happens("logins", 0.4):
            self._log_in(shopper)
        if self._happens("checkouts", 0.35):
            self._buy(shopper)
        if (kept := [line.item_id for line in shopper.lines if line.units]) and self._happens("returns", 0.3):
            self._send_back(shopper, self._rng.choice(kept))
        if shopper.current_id == shopper.account and self._happens("second devices", 0.1):
            shopper.current_id = f"visitor-{next(self._numbers)}"
            self._browse(shopper)
            self._log_in(shopper)

    def open(self) -> None:
        self._post("/items", [{"id": item_id} for item_id in CENTS])
        self._replicas[0].put(f"/placements/{PLACEMENT}", json=DEFINITION).raise_for_status()
        for replica in self._replicas:
            while len(replica.post(f"/placements/{PLACEMENT}/preview", json={}).json().get("items", ())) < 4:
                time.sleep(0.05)

    def run(self, shoppers: int, visits_each: int = 3) -> None:
        for k in range(shoppers):
            self._shoppers.append(Shopper(f"user-{k}", self._rng.choice([f"user-{k}", f"first-visit-{k}"])))
        for shopper in self._rng.choices(self._shoppers, k=shoppers * visits_each):
            self._visit(shopper)
            if len(self._outbox) >= 20:
                self._post("/interactions", self._outbox)
                self._outbox = []
        rest = self._outbox + self._late
        self._rng.shuffle(rest)
        for start in range(0, len(rest), 200):
            self._post("/interactions", rest[start : start + 200])

    def books(self) -> dict[str, dict[str, float]]:
        """Each variant's figures, by the shop's own count."""
        totals = self._counts.copy()
        for shopper in self._shoppers:
            totals[shopper.first_variant or "", "users"] += 1
            for line in shopper.lines:
                for variant, suffix in ((line.clicked_variant, ""), (shopper.first_variant, "_per_user")):
                    totals[variant or "", f"orders{suffix}"] += line.units > 0
                    totals[variant or "", f"revenue{suffix}"] += line.units * CENTS[line.item_id]
        books = {
            variant: {name: float(totals[variant, name]) for name in FIGURES} for variant in CLICK_CHANCE
        }
        for figures in books.values():
            figures["revenue"] /= 100
            figures["orders_per_user"] /= figures["users"]
            figures["revenue_per_user"] = figures["revenue_per_user"] / 100 / figures["users"]
        return books

    def report(self) -> Any:
        return self._replicas[-1].get(f"/placements/{PLACEMENT}/report").raise_for_status().json()


def figures_of(found: Any) -> dict[str, dict[str, float]]:
    return {variant: {name: its[name] for name in FIGURES} for variant, its in found["variants"].items()}


def longest_wait(database_url: str) -> float:
    with psycopg.connect(database_url) as conn:
        ((waited,),) = conn.execute("SELECT max(stored_at - served_at) FROM foldin.served")
    return float(waited.total_seconds())


def main() -> None:
    parser = report.options(__doc__, data=False)
    parser.add_argument("--shoppers", type=int, default=3_000)
    given = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="foldin-attribution-")))
        database_url = stack.enter_context(embedded(folder))
        environment = os.environ | {"FOLDIN_DATABASE_URL": database_url}
        replicas = []
        for name in ("one", "other"):
            command = "foldin", "serve", "--data-dir", str(folder / name)
            url = stack.enter_context(started(*command, probe="/readyz", environment=environment))
            replicas.append(stack.enter_context(httpx.Client(base_url=url, timeout=60, trust_env=False)))
        shop = Shop(replicas)
        shop.open()
        shop.run(given.shoppers)
        time.sleep(1)  # the other replica stores its last answers within a second
        found, waited = shop.report(), longest_wait(database_url)
    sources = {"the shop's books": shop.books(), "the report": figures_of(found)}
    rows = [
        {"variant": name, "from": by, **its[name]} for name in CLICK_CHANCE for by, its in sources.items()
    ]
    tables = {"Counts": rows, "What happened": [shop.happenings], "Verdict": [found["verdict"]]}
    tables["What a crash could lose"] = [{"longest wait of an answer in a buffer, s": waited}]
    report.publish(given.out, "placement-attribution", tables)
    if shop.books() != figures_of(found):
        raise SystemExit("the report differs from the shop's books")


if __name__ == "__main__":
    main()
