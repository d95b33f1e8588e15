"""The example shop in docs/examples, run as its README says, on an origin of its own."""

import csv
import re
import sys
from pathlib import Path

from playwright.sync_api import expect

from tests.waiting import wait_for

EXAMPLES = Path(__file__).parents[3] / "docs" / "examples"
KEYS = {"api_key": "the-api-key", "public_key": "the-public-key", "token_secret": "s" * 32}


def load_examples(served):
    def rows(name):
        return list(csv.DictReader((EXAMPLES / name).read_text().splitlines()))

    def item(row):
        attributes = {"title": row["Title"], "price": float(row["Price"]), "stock": int(row["Stock"])}
        return {"id": row["Code"], "features": {"category": row["Category"]}, "attributes": attributes}

    served.store("/items", [item(row) for row in rows("products.csv")])
    orders = [{"user_id": row["Buyer"], "item_id": row["Code"]} for row in rows("orders.csv")]
    served.store("/interactions", orders)


def test_a_stranger_becomes_a_signed_in_buyer_whose_order_moves_the_report(page, serve, machine):
    served = serve(**KEYS, signed_events=True)
    load_examples(served)
    variables = {f"FOLDIN_{name.upper()}": value for name, value in KEYS.items()}
    script = EXAMPLES / "storefront" / "server.py"
    shop = machine.run(sys.executable, script, "--foldin", served.url, "--port", 0, **variables)
    address = wait_for(lambda: re.search(r"The shop is at (\S+)\n", shop.output()))[1]
    sent = []
    page.on("request", lambda request: sent.append(f"{request.headers} {request.post_data}"))

    page.goto(address)
    tile = page.locator("#shop-home li").first
    item, price = tile.get_attribute("data-id"), float(tile.locator(".price").text_content())
    tile.get_by_role("button").click()
    expect(page.locator("#shop-product li")).to_have_count(4)
    page.get_by_role("button", name="Add to cart").click()
    expect(page.locator("#shop-cart li")).to_have_count(4)
    page.get_by_label("Customer").fill("ada")
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("heading", name="For you, ada")).to_be_visible()
    page.get_by_role("button", name="Cart").click()
    page.get_by_role("button", name="Place the order").click()
    expect(page.get_by_role("status")).to_contain_text("Thank you")

    history = served.get("/users/ada/interactions").json()["interactions"]
    assert sorted(one["type"] for one in history) == ["add_to_cart", "click", "purchase", "view"]
    assert {one["item_id"] for one in history} == {item}
    page.get_by_role("button", name="Example shop").click()
    expect(page.locator(f"#shop-home [data-id={item}]")).to_have_count(0)
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator(f"#shop-home [data-id={item}]")).to_be_visible()
    assert not any(KEYS["api_key"] in request or KEYS["token_secret"] in request for request in sent)

    page.goto(f"{served.url}/#/placements?name=shop-home&tab=report")
    page.get_by_label("API key").fill(KEYS["api_key"])
    page.get_by_role("button", name="Open").click()
    expect(page.locator(".tile dd")).to_contain_text(["", "1 click", "1within", f"{price:.2f}"])
