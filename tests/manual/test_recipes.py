"""Each recipe, on an empty database. The answers that a page shows must be the real ones."""

from foldin.files import Options, import_files
from foldin.progress import quiet
from tests.manual.pages import ROOT, blocks, content, text_of


def follow(reader, recipe):
    reader.follow(blocks(f"docs/recipes/{recipe}.md"), compared=content)


def test_a_shopify_export_leads_to_an_experiment_and_its_report(reader, served):
    follow(reader, "shopify")

    report = served.get("/placements/home/report", params={"experiment": 1}).json()
    halves = report["variants"].values()
    assert report["variants"].keys() == {"control", "personal"}
    assert [sum(half[name] for half in halves) for name in ("users", "clicks", "orders")] == [60, 30, 10]
    assert all(half["revenue"] > 0 for half in halves)
    assert report["verdict"]["text"] in text_of("docs/recipes/shopify.md")
    assert served.get("/placements/home").json()["ranking"] == "recommend"


def test_fees_leave_the_histories_and_stay_hidden_after_another_import(reader, served, engine, settings):
    follow(reader, "fees")
    import_files(engine, settings, "items", [ROOT / "docs/examples/invoices.csv"], Options(), quiet)

    history = served.get("/users/c3/interactions").json()["interactions"]
    assert [line["item_id"] for line in history] == ["VASE"]
    assert served.get("/items/POST").json()["available"] is False


def test_a_product_appears_once_and_its_sizeless_item_never(reader, served):
    follow(reader, "variants")
    served.patch("/items/polo-m", json={"available": True}).raise_for_status()

    assert served.ranking("/similar", item_id="tee") in (["polo-s"], ["polo-m"])
    assert served.ranking("/similar", item_id="polo-s") in (["tee-s"], ["tee-m"])


def test_a_restocked_item_returns_to_its_market(reader, served):
    follow(reader, "countries")

    in_germany = served.ranking("/similar", item_id="parka", filter={"stock.DE": {"$gt": 0}})
    assert sorted(in_germany) == ["hat", "jacket"]


def test_the_front_page_has_neither_old_nor_read_articles(reader, served):
    follow(reader, "news")

    assert served.ranking("/placements/for-you/ranking", user_id="reader-2") == ["tram-vote"]
