"""A merchandiser's work on placements, with no JSON typed."""

import pytest
from playwright.sync_api import expect

from tests.service.console.pages import listed, panel, settle, visit

LONG = 9_007_199_254_740_993


def save(page, label="Save"):
    page.get_by_role("button", name=label, exact=True).click()
    expect(page.get_by_role("status")).to_contain_text("is live")


def stored(served, name):
    return served.get(f"/placements/{name}").raise_for_status().json()


def send_traffic(served, name, users):
    """Nine in ten of the variant's users click and buy, and one in ten of the control's."""
    events = []
    for k in range(users):
        answer = served.store(f"/placements/{name}/ranking", {"user_id": f"v{k}"})
        if (k % 10 == 0) == (answer["variant"] == "control"):
            event = {"user_id": f"v{k}", "item_id": answer["items"][0]["id"]}
            events += [
                event | {"type": "click", "ranking_id": answer["ranking_id"]},
                event | {"type": "purchase", "order_id": f"o{k}", "price": 10},
            ]
    served.store("/interactions", events)
    return len(events) // 2


def test_a_placement_is_created_pinned_tested_and_its_winner_made_the_control(page, own_shop):
    visit(page, own_shop, "placements")
    page.get_by_label("Name").fill("home")
    page.get_by_role("button", name="Create").click()
    page.get_by_label("Number of items").fill("4")
    page.get_by_role("button", name="Add a condition").click()
    page.get_by_label("Field", exact=True).fill("stock")
    page.get_by_label("Test").select_option("is at least")
    page.get_by_label("Value").fill("20")

    page.get_by_label("Find an item to pin").fill("wool 27")
    panel(page, "Pins").get_by_role("button", name="Wool coat 27").click()
    page.get_by_label("Position").fill("2")
    page.get_by_label("Last day").fill("2099-02-15")
    previewed = listed(page, "Preview")
    assert (len(previewed), previewed[1]) == (4, "b27")
    assert all(int(id[1:]) >= 20 for id in previewed)
    page.get_by_label("On the day").fill("2099-02-16")
    expect(panel(page, "Preview")).to_contain_text("Wool coat 27 is not pinned here")
    save(page)
    assert stored(own_shop, "home")["pins"] == [{"item_id": "b27", "position": 2, "until": "2099-02-15"}]

    page.get_by_label("Name of a new variant").fill("best-sellers")
    page.get_by_role("button", name="Add variant").click()
    page.get_by_label("Show", exact=True).select_option("Popular")
    save(page, "Save and start the experiment")
    assert stored(own_shop, "home")["variants"] == {"best-sellers": {"share": 0.5, "ranking": "popular"}}

    page.get_by_role("link", name="Report").click()
    expect(panel(page, "Experiment")).to_contain_text("no winner yet")
    buyers = send_traffic(own_shop, "home", 400)
    expect(page.locator(".tile").nth(0)).to_have_text("Lists shown400")  # No preview was counted.
    expect(page.locator(".tile").nth(3)).to_contain_text(f"{10 * buyers:,.2f}")
    expect(panel(page, "Experiment")).to_contain_text('"best-sellers" wins')
    expect(page.locator(".interval-bar.above")).to_have_count(3)
    expect(panel(page, "Click rate by day").locator("rect title").last).to_contain_text("best-sellers: ")

    page.locator("button.primary", has_text="Make best-sellers the control").click()
    expect(panel(page, "Experiment")).to_contain_text("and ended on")
    ended = stored(own_shop, "home")
    assert (ended["ranking"], ended["variants"], ended["pins"][0]["item_id"]) == ("popular", {}, "b27")


def test_an_earlier_version_is_restored_and_a_colleagues_change_is_not_overwritten(page, shop):
    for ranking in ("popular", "recommend"):
        shop.put("/placements/home", json={"ranking": ranking}).raise_for_status()
    visit(page, shop, "placements", name="home", tab="versions")
    expect(panel(page, "Versions").locator("li").first).to_contain_text("Changed the ranking.")
    page.get_by_role("button", name="Open in the editor").click()
    save(page)
    assert stored(shop, "home")["ranking"] == "popular"

    page.get_by_label("Rotate").check()
    shop.put("/placements/home", json={"ranking": "trending"}).raise_for_status()
    page.reload()
    expect(page.get_by_label("Rotate")).to_be_checked()
    page.get_by_role("button", name="Save").click()

    expect(page.get_by_role("alert")).to_contain_text("Someone else has saved")
    page.get_by_role("button", name="Discard changes").click()
    expect(page.get_by_label("Show", exact=True)).to_have_value("trending")


def test_rules_that_were_written_as_json_survive_an_edit_of_the_filter(page, shop):
    kept = {
        "$or": [{"category": "a"}, {"category": "b"}],
        "barcode": {"$ne": LONG},
        "code": {"$nin": ["7", "a,b"]},
        "category": {"$ne": {"$item": "category"}},
    }
    params = {"filter": kept | {"stock": {"$lt": 9}}, "max_per": {"tags": 3}}
    shop.put("/placements/other", json={"ranking": "similar", "params": params}).raise_for_status()
    visit(page, shop, "placements", name="other", item="a1")

    panel(page, "Filter").get_by_label("Value").last.fill("2")
    settle(page)
    save(page)

    assert sorted(listed(page, "Preview")) == ["b0", "b1"]
    assert stored(shop, "other")["params"] == params | {"filter": kept | {"stock": {"$lt": 2}}}


@pytest.mark.parametrize("tab", ["", "report", "versions"])
def test_a_placements_pages_fit_a_phone(page, shop, tab):
    pins = [{"item_id": "a1", "position": 1, "from": "2026-03-01T10:00:00+02:00"}]
    variants = {"a-rather-long-name-for-a-variant": {"share": 0.5, "rotate": True}}
    definition = {
        "ranking": "popular",
        "params": {"filter": {"stock": 1}},
        "pins": pins,
        "variants": variants,
    }
    shop.put("/placements/phone", json=definition).raise_for_status()
    page.set_viewport_size({"width": 340, "height": 640})

    visit(page, shop, "placements", name="phone", tab=tab)

    expect(page.get_by_role("alert")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
