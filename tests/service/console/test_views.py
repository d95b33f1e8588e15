import pytest
from playwright.sync_api import expect

from foldin.progress import quiet
from foldin.store import notes, transaction
from foldin.trainer.daemon.sources import read_corpus
from foldin.trainer.quality.evaluation import evaluate
from tests.service.console.pages import listed, panel, run_curl, settle, visit
from tests.shop import shop_interactions, shop_items

VIEWS = [
    ("items", {"id": "a1"}),
    ("users", {"id": "ua1"}),
    ("visitor", {"item": "b1"}),
    ("new", {"feature": "tags:wool"}),
    ("tags", {"feature": "tags:wool"}),
    ("placements", {}),
    ("", {}),
]


def kinds(ids):
    return "".join(id[0] for id in ids)


def test_the_overview_shows_counts_days_and_state(page, shop):
    visit(page, shop)

    expect(page.locator(".tile dd")).to_have_text(["60", "40", "480", "No trainerno lag"])
    expect(page.locator("main")).to_contain_text("No trainer is running")
    bars = panel(page, "Interactions over time").locator("rect title")
    expect(bars).to_have_text([f"{day} Mar 2026: 24 interactions" for day in range(1, 21)])


def test_searching_for_an_item_leads_to_its_neighbours(page, shop, tmp_path):
    visit(page, shop, "items")
    page.get_by_label("Search items").fill("wool 17")
    expect(panel(page, "Find an item").get_by_role("link")).to_have_count(1)
    page.get_by_role("link", name="Wool coat 17").click()
    expect(panel(page, "Item")).to_contain_text("wool, winter")

    shown = listed(page, "Similar items")
    assert kinds(shown) == "b" * 10
    assert [item["id"] for item in run_curl(page, "Similar items", tmp_path)["items"]] == shown


def test_a_users_history_stands_beside_recommendations_with_reasons(page, shop, tmp_path):
    visit(page, shop, "users")
    chip = panel(page, "Pick a user").get_by_role("link").first
    user = chip.locator("span").text_content()
    chip.click()
    expect(panel(page, "History")).to_be_visible()

    history = listed(page, "History")
    assert history == [one["item_id"] for one in run_curl(page, "History", tmp_path)["interactions"]]
    assert listed(page, "Recommendations") == shop.ranking(user_id=user)
    reason = panel(page, "Recommendations").locator(".reason.past span").first.text_content()
    assert f"{user[1]}{reason.split()[-1]}" in history


def test_a_visitors_clicks_move_the_list_and_store_nothing(page, shop):
    visit(page, shop, "visitor")
    expect(panel(page, "Recommendations")).to_contain_text("popular lately")
    first = listed(page, "Recommendations")[0]

    panel(page, "Recommendations").locator("li button").first.click()
    followed = listed(page, "Recommendations")
    assert followed == shop.ranking(item_ids=[first])
    page.reload()
    assert listed(page, "Recommendations") == followed
    page.get_by_role("button", name="Start again").click()

    assert listed(page, "Recommendations")[0] == first
    assert shop.model()["interactions"] == 480


def test_an_item_that_is_only_described_lands_among_its_kind(page, shop):
    visit(page, shop, "new")
    typed = page.get_by_label("Add a feature")
    typed.fill("wool")
    typed.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("field:value")
    typed.fill("tags: wool")
    typed.press("Enter")
    assert kinds(listed(page, "Where it lands")) == "b" * 10

    page.get_by_role("button", name="Remove tags:wool").click()
    page.get_by_role("button", name="tags:linen").click()

    assert kinds(listed(page, "Where it lands")) == "a" * 10
    assert shop.model()["items"] == 60


def test_each_ranking_is_shown_where_a_shopkeeper_looks_for_it(page, shop):
    visit(page, shop, "items", id="a1")
    page.get_by_role("link", name="Bought together").click()
    expect(panel(page, "Bought together").locator("li")).to_have_count(10)
    assert listed(page, "Bought together") == shop.ranking("/together", item_ids=["a1"])

    visit(page, shop, "users", id="ua1", ranking="again")
    assert listed(page, "Buy again") == shop.ranking("/again", user_id="ua1") != []

    visit(page, shop)
    expect(panel(page, "Popular").locator("li")).to_have_count(5)
    assert listed(page, "Popular") == shop.ranking("/popular", n=5)
    assert listed(page, "Trending") == shop.ranking("/trending", n=5)


def test_tags_lead_to_similar_tags(page, shop):
    visit(page, shop, "tags")
    page.get_by_role("link", name="tags:linen").click()
    similar = panel(page, "Similar features")

    expect(similar.get_by_role("link").first).to_contain_text("tags:summer")
    expect(similar.get_by_role("link")).to_have_count(3)
    page.get_by_label("Include other fields").check()
    expect(similar).to_contain_text("category:a")


def test_a_filter_narrows_a_ranking_and_a_bad_one_is_explained(page, shop):
    visit(page, shop, "items", id="a1")
    typed = page.get_by_label("Filter")

    for text, cause in [("{", "not JSON"), ('{"stock": {"$near": 1}}', "$near")]:
        typed.fill(text)
        expect(page.get_by_role("alert")).to_contain_text(cause)
    typed.fill('{"stock": 7}')
    typed.press("Enter")

    assert listed(page, "Similar items") == ["a7", "b7"]


def test_a_visit_can_be_made_by_keyboard_alone(page, shop):
    def tab_to(target):
        for _ in range(30):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab never reaches {target}")

    visit(page, shop)
    tab_to(page.get_by_role("link", name="Visitor"))
    expect(page).to_have_title("Visitor · foldin")
    settle(page)
    results = panel(page, "Recommendations").locator("li button")
    tab_to(results.nth(2))
    settle(page)

    expect(panel(page, "This visit").locator(".chip")).to_have_count(1)
    expect(results.first).to_be_focused()


def test_every_view_fits_a_phone_shows_a_curl_and_loads_nothing_from_elsewhere(page, shop):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.set_viewport_size({"width": 340, "height": 640})

    for view, parameters in VIEWS:
        visit(page, shop, view, **parameters)
        expect(page.locator("pre", has_text=f"curl '{shop.url}/").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 340, view

    assert all(url.startswith(f"{shop.url}/") for url in asked)


def test_the_colours_follow_the_system(page, shop):
    visit(page, shop)
    brightness = {}
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        brightness[scheme] = int(colour.removeprefix("rgb(").partition(",")[0])

    assert brightness["dark"] < 50 < 200 < brightness["light"]


def test_the_learning_curve_and_the_evaluation_are_the_trainers(page, served, engine, settings):
    served.store("/items", shop_items(200))
    served.store("/interactions", shop_interactions(users=300, items=200, likes=20))
    served.train()
    curve = served.model()["report"]["curve"]
    visit(page, served)
    expect(panel(page, "Learning curve")).to_contain_text(f"epoch {curve[-1]['epoch']}")
    expect(panel(page, "Latest evaluation")).to_contain_text("From the last training")

    report = evaluate(read_corpus(engine, quiet), settings.model)
    with transaction(engine) as conn:
        notes.put_note(conn, notes.EVALUATION, report)
    visit(page, served)

    expect(panel(page, "Latest evaluation")).to_contain_text("Lists of 10")
    cells = (
        panel(page, "Latest evaluation")
        .get_by_role("row", name="NDCG")
        .locator(".measure")
        .all_text_contents()
    )
    expected = [scores["ndcg"] for case in report["results"].values() for scores in case.values()]
    assert list(map(float, cells)) == pytest.approx(expected, abs=0.001)


def test_an_evaluation_on_five_users_shows_its_size_and_intervals(page, served, engine, settings):
    served.store("/interactions", shop_interactions(users=10)[:60])
    report = evaluate(read_corpus(engine, quiet), settings.model)
    with transaction(engine) as conn:
        notes.put_note(conn, notes.EVALUATION, report)

    visit(page, served)

    table = panel(page, "Latest evaluation").get_by_role("table").filter(has_text="Known users")
    low, high = report["intervals"]["known users"]["model"]["ndcg"]
    expect(table).to_contain_text(f"Only {report['questions']['known users']} test case")
    expect(table.get_by_role("row", name="NDCG")).to_contain_text(f"{low:.3f} to {high:.3f}")
