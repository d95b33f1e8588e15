"""The address holds the whole view, so Back, Reload and links lose nothing."""

from playwright.sync_api import expect

from tests.service.console.pages import listed, panel, visit


def test_a_page_of_a_history_survives_back_and_reload_and_show_loads_it_anew(page, served):
    events = [{"user_id": "u", "item_id": f"i{k}", "timestamp": f"2026-03-{k:02}"} for k in range(1, 15)]
    served.store("/interactions", events)
    visit(page, served, "users", id="u")

    page.get_by_role("button", name="Older").click()
    assert listed(page, "History") == ["i2", "i1"]
    page.reload()
    assert listed(page, "History") == ["i2", "i1"]
    panel(page, "History").get_by_role("link").first.click()
    expect(page).to_have_title("Items · foldin")
    page.go_back()
    expect(panel(page, "History").locator("li")).to_have_count(2)
    page.go_back()
    expect(panel(page, "History").locator("li")).to_have_count(12)

    served.store("/interactions", {"user_id": "u", "item_id": "newest"})
    page.get_by_role("button", name="Show").click()
    expect(panel(page, "History").locator("li").first).to_have_attribute("data-id", "newest")


def test_a_visitors_search_and_its_page_survive_a_reload(page, shop):
    visit(page, shop, "visitor")
    page.get_by_label("Search items").fill("wool")
    expect(panel(page, "Find an item")).to_contain_text("1 to 6 of 30 matches")
    first = listed(page, "Find an item")
    page.get_by_role("button", name="More").click()
    second = listed(page, "Find an item")

    page.reload()

    expect(panel(page, "Find an item")).to_contain_text("7 to 12 of 30 matches")
    assert listed(page, "Find an item") == second
    assert len({*first, *second}) == 12


def test_a_filter_survives_the_next_pick(page, shop):
    visit(page, shop, "items")
    page.get_by_label("Filter").fill('{"stock": 7}')
    page.get_by_label("Filter").press("Enter")

    panel(page, "Find an item").locator("li:not([data-id=a7], [data-id=b7]) a").first.click()
    expect(panel(page, "Item")).to_be_visible()
    assert sorted(listed(page, "Similar items")) == ["a7", "b7"]
    page.locator("[aria-label='Similar items'] [data-id=a7] a").click()
    expect(panel(page, "Item")).to_contain_text("Linen dress 7")

    assert listed(page, "Similar items") == ["b7"]
