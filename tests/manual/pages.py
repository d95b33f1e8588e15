"""The manual's Markdown, taken apart."""

import json
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(*pages):
    """Each fenced block as its language and its text."""
    return re.findall(r"^```(\w+)\n(.*?)^```$", "\n".join(map(text_of, pages)), re.MULTILINE | re.DOTALL)


def chapters(name):
    """The pages of the guide or the reference, in the order of its table of contents."""
    return [f"docs/{path}" for path in re.findall(rf"\]\(({name}/[\w-]+\.md)\)", text_of(f"docs/{name}.md"))]


def json_values(text):
    """The values that follow one another in `text`, as several curls print them."""
    values = []
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        values.append(value)
        text = text[end:]
    return values


def shape(value):
    """What stays the same from one training to the next: names, lengths and kinds of value."""
    if isinstance(value, dict):
        return {name: member if name == "source" else shape(member) for name, member in value.items()}
    return [shape(member) for member in value] if isinstance(value, list) else type(value)


def content(value):
    """All but what a training or a request changes: scores, versions, ranking ids and the order of items."""
    if isinstance(value, list):
        return sorted(map(content, value), key=lambda member: json.dumps(member, sort_keys=True))
    if isinstance(value, dict):
        varying = ("score", "model_version", "ranking_id")
        return {name: None if name in varying else content(member) for name, member in value.items()}
    return value
