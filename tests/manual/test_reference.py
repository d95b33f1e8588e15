"""The reference against the code, and the links between the pages."""

import re

import pytest
import typer

from foldin import Client, cli, limits
from foldin.schemas import queries, records
from foldin.schemas.messages import ModelStatus
from foldin.schemas.weights import USUAL_WEIGHTS
from foldin.service.app import ROUTES
from foldin.settings import Settings
from tests.manual.pages import ROOT, text_of

REFERENCE = "\n".join(path.read_text() for path in sorted(ROOT.glob("docs/reference/*.md")))
PAGES = [str(path.relative_to(ROOT)) for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"))]


def section(title):
    return text_of(f"docs/reference/{title}.md")


def rows(title):
    lines = [line for line in section(title).splitlines() if line.startswith("| ")]
    return [[cell.strip(" `") for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def missing(names, title):
    return [name for name in names if f"`{name}`" not in section(title)]


def test_it_lists_exactly_the_settings_and_their_defaults():
    listed = {name: default for name, default, _ in rows("settings") if name != "Setting"}
    fields = Settings.model_fields
    plain = {name: str(f.default) for name, f in fields.items() if isinstance(f.default, str | int | float)}

    assert listed.keys() == fields.keys()
    assert {name: listed[name] for name in plain} == plain


def test_it_lists_exactly_the_limits_and_their_values():
    def number(text):
        return int(text.removesuffix(" MiB").replace(",", "")) * (2**20 if text.endswith("MiB") else 1)

    listed = {name: number(limit) for _, limit, _, name in rows("limits") if name != "Name"}

    assert listed == {name: value for name, value in vars(limits).items() if name.isupper()}


def test_it_lists_exactly_the_routes():
    listed = set(re.findall(r"`(GET|PUT|POST|PATCH|DELETE) (/\S*)`", REFERENCE))

    assert listed == {(route.method, route.path) for routes in ROUTES for route in routes}


def test_it_lists_exactly_the_commands_and_their_flags():
    commands = typer.main.get_command(cli.app).commands
    flags = {flag for command in commands.values() for option in command.params for flag in option.opts}
    text = REFERENCE

    assert set(re.findall(r"\| `foldin (\w+)", text)) == commands.keys()
    assert set(re.findall(r"`(--[\w-]+)", text)) == {f for f in flags if f.startswith("--")} | {
        "--help",
        "--version",
    }


def test_it_gives_each_type_its_weight():
    table = [row for row in rows("records") if re.fullmatch(r"\W?\d", row[0])]
    minus = "\N{MINUS SIGN}"

    assert {
        type: float(weight.replace(minus, "-")) for weight, types in table for type in types.split("` `")
    } == USUAL_WEIGHTS


def test_it_names_every_field_parameter_and_client_method():
    asked = [queries.RecommendQuery, queries.SimilarQuery, queries.SimilarFeaturesQuery]

    assert missing([*records.ItemRecord.__annotations__, *records.INTERACTION_FIELDS], "records") == []
    assert missing([name for query in asked for name in query.model_fields], "rankings") == []
    assert missing(queries.Ranking.__annotations__, "rankings") == []
    assert missing(ModelStatus.__annotations__, "status") == []
    assert missing([name for name in vars(Client) if not name.startswith("_")], "client") == []


def test_the_map_of_the_code_names_paths_that_exist():
    paths = re.findall(r"`((?:foldin|service|trainer|tests)/\S*)`", text_of("CONTRIBUTING.md"))

    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
