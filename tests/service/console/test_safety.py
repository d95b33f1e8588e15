from playwright.sync_api import expect

from tests.service.console.pages import listed, panel, run_curl, visit

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
AWKWARD = 'it\'s $(touch a) `touch b`; "c" \\ /?#&%20 {1,2} [3] !é\n\u202e😀'
PIXEL = '<svg xmlns="http://www.w3.org/2000/svg" width="1" height="1"/>'


def test_markup_in_records_stays_text(page, served):
    item = {"id": MARKUP, "text": MARKUP, "features": {"<i>field": MARKUP}}
    served.store("/items", [item, item | {"id": "other"}])
    served.store("/interactions", {"user_id": MARKUP, "item_id": MARKUP, "type": MARKUP, "weight": 1})
    feature = f"<i>field:{MARKUP}"

    for view in ("items", "users", "visitor", "new", "tags"):
        visit(page, served, view, id=MARKUP, item=MARKUP, feature=feature)
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("main img, main b, main i")).to_have_count(0)

    pins, filter = [{"item_id": MARKUP, "position": 1}], {"$or": [{"<i>field": MARKUP}], "<i>field": MARKUP}
    definition = {"ranking": "popular", "pins": pins, "params": {"filter": filter}}
    served.put("/placements/home", json=definition).raise_for_status()
    visit(page, served, "placements", name="home")
    for title in ("Filter", "Pins", "Preview"):
        expect(panel(page, title)).to_contain_text(MARKUP)
    expect(page.locator("main img, main b, main i")).to_have_count(0)


def test_curl_lines_carry_any_id_through_a_shell_unchanged(page, served, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shell")
    served.store("/items", [{"id": AWKWARD}, {"id": "other"}])
    served.store("/interactions", {"user_id": AWKWARD, "item_id": AWKWARD})

    visit(page, served, "users", id=AWKWARD)

    assert [one["user_id"] for one in run_curl(page, "History", folder)["interactions"]] == [AWKWARD]
    assert [item["id"] for item in run_curl(page, "Recommendations", folder)["items"]] == ["other"]
    assert "items" in run_curl(page, "Tags they like", folder)
    assert all(line.isprintable() for line in page.locator("pre").all_text_contents())
    assert list(folder.iterdir()) == []


def test_pictures_come_only_from_web_addresses_and_get_no_referrer(page, served):
    pictures = {
        "shown": {"image_url": f"{served.url}/pictures/1"},
        "broken": {"photos": [f"{served.url}/pictures/missing.png"]},
        "script": {"image_url": "javascript:alert(1)"},
        "inline": {"image_url": f"data:image/svg+xml,{PIXEL}"},
        "relative": {"image_url": "/pictures/2.png"},
        "page": {"url": f"{served.url}/pictures/3"},
    }
    served.store("/items", [{"id": id, "attributes": attributes} for id, attributes in pictures.items()])
    referrers = {}

    def answer(route):
        referrers[route.request.url.rpartition("/")[2]] = route.request.headers.get("referer") or None
        route.fulfill(body="" if "missing" in route.request.url else PIXEL, content_type="image/svg+xml")

    page.route("**/pictures/*", answer)
    visit(page, served, "items")

    expect(page.locator("main img")).to_have_count(1)
    expect(page.locator("[data-id=shown] img")).to_have_js_property("naturalWidth", 1)
    assert referrers == {"1": None, "missing.png": None}


def test_the_console_asks_for_the_key_and_never_shows_it(page, serve, tmp_path):
    served = serve(api_key="the-api-key", read_key="the-read-key").open_shop(train=False)
    page.goto(f"{served.url}/#/users?id=ua1")
    typed, answered = page.get_by_label("API key"), []
    page.on("response", lambda response: response.ok and answered.append(response.request.resource_type))

    for key, cause in [("wrong", "not valid"), ("the-read-key", "use the API key")]:
        typed.fill(key)
        typed.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(cause)
    assert "fetch" not in answered  # The read key could have fetched items' fields.
    typed.fill("the-api-key")
    typed.press("Enter")
    expect(panel(page, "History")).to_be_visible()

    assert len(listed(page, "History")) == 12
    assert "the-api-key" not in page.content() + page.url
    assert len(run_curl(page, "History", tmp_path, FOLDIN_API_KEY="the-api-key")["interactions"]) == 12
    page.get_by_role("button", name="Forget key").click()
    expect(typed).to_be_focused()


def test_the_page_cannot_run_a_script_that_is_slipped_into_it(page, shop):
    visit(page, shop)
    outcome = page.evaluate(
        """() => { try { document.body.innerHTML = "<b>"; } catch (error) { return error.name; } }"""
    )

    assert outcome == "TypeError"
    assert "default-src 'none'; script-src 'self';" in shop.get("/").headers["content-security-policy"]
