"""Records are found and shown as they were stored."""

from playwright.sync_api import expect

from tests.service.console.pages import listed, panel, visit

LONG = 9_007_199_254_740_993


def test_search_sees_through_line_breaks_quotes_and_accents(page, served):
    texts = {"lamp": "Desk lamp\nbrass", "pan": 'Pan, 12" wide', "cup": "Café cup"}
    served.store("/items", [{"id": id, "text": text} for id, text in texts.items()])
    visit(page, served, "items")

    for typed, id in {"brass": "lamp", '12"': "pan", "cafe": "cup"}.items():
        page.get_by_label("Search items").fill(typed)
        page.get_by_label("Search items").press("Enter")
        assert listed(page, "Find an item") == [id]
        expect(panel(page, "Find an item")).to_contain_text("1 match")


def test_long_integers_stay_exact_and_only_the_documented_fields_are_titles(page, served):
    attributes = [{"barcode": LONG, "meta_title": "Buy now"}, {"barcode": LONG - 1}, {"barcode": LONG}]
    served.store(
        "/items", [{"id": k, "text": "Teapot", "attributes": one} for k, one in enumerate(attributes)]
    )

    visit(page, served, "items", id="0", filter=f'{{"barcode": {LONG}}}')

    expect(panel(page, "Item").locator("h3")).to_have_text("Teapot")
    expect(panel(page, "Item")).to_contain_text(f"barcode{LONG}")
    assert listed(page, "Similar items") == ["2"]
    expect(panel(page, "Similar items").locator(".details")).to_contain_text(f"barcode {LONG}")


def test_a_new_items_feature_that_no_item_has_is_said_to_be_ignored(page, shop):
    visit(page, shop, "new", feature=["Tags:wool", "stock=3", "tags:winter"], text="zebra")
    described = panel(page, "Describe it")

    expect(described.locator(".ignored span")).to_have_text(["Tags:wool", "stock=3"])
    expect(described).to_contain_text("No item has Tags:wool, so it is ignored. Did you mean tags:wool?")
    expect(described).to_contain_text("so they are ignored: zebra")
    described.locator(".notice").get_by_role("button", name="tags:wool").click()

    expect(described.locator(".ignored span")).to_have_text(["stock=3"])
    expect(page.get_by_role("button", name="Remove tags:wool", exact=True)).to_be_visible()


def test_a_reason_says_that_its_item_was_returned(page, served):
    served.open_shop()
    bought = {"user_id": "buyer", "item_id": "a1", "type": "purchase", "quantity": 5, "price": 2}
    served.store("/interactions", [bought | {"timestamp": "2026-03-01"}, bought | {"quantity": -2}])

    visit(page, served, "users", id="buyer")

    expect(panel(page, "History").locator(".end span")).to_have_text(
        ["returned 2 at 2.00", "purchase \u00d7 5 at 2.00"]
    )
    expect(panel(page, "Recommendations").locator(".reason span").first).to_have_text("partly returned: a1")
    expect(page.locator(".reason.past")).to_have_count(0)

    served.store("/interactions", bought | {"type": "refund", "quantity": 3})
    (card,) = served.store("/console/items", {"ids": ["a1"], "user_id": "buyer"})["items"]
    assert card["reaction"] == "returned"
