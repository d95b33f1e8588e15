import time

import pytest

from foldin.data.changes import DeleteItems, PutItems
from foldin.data.corpus import Corpus
from foldin.data.features import Encoder, words


@pytest.mark.parametrize(
    "text",
    [
        '<meta charset="utf-8"><P data-mce-x="1"><span style="font-weight: 400;">Café&nbsp;mug</span></P>',
        "<ul><li>Caf&eacute;</li><li>mug<br/></li></ul><img alt='a > b' src=x.png><o:p></o:p>",
        "<!DOCTYPE html><style>p {color: red}</style>Caf&#233;<!-- draft --> mug<script>track()</script>",
        "&lt;p class=&quot;lead&quot;&gt;Café&amp;nbsp;mug&lt;/p&gt;",
    ],
)
def test_markup_is_no_word(text):
    assert words(text) == ["café", "mug"]


def test_text_that_only_looks_like_markup_keeps_its_words():
    assert words("size <10 cm, weight >20 kg; R&D <ann@shop.example> salt&notes") == (
        ["size", "10", "cm", "weight", "20", "kg", "ann", "shop", "example", "salt", "notes"]
    )


@pytest.mark.parametrize("part", ["<a ", "<!--", "<style>", '<a b="', " ='", "<script ", "a", "9", "&#"])
@pytest.mark.parametrize("start", ["<a", "&#"])
def test_broken_markup_takes_no_longer_than_prose(start, part):
    def seconds(text):
        started = time.thread_time()
        words(text)
        return time.thread_time() - started

    assert seconds(start + part * (100_000 // len(part)) + ";") < 10 * seconds("<p>an old mug</p> " * 6_000)


def test_no_bucket_edge_of_users_is_one_persons_number():
    incomes = [*range(30_000, 130_000, 1_000), 7_654_321]
    people = [{"features": {"income": income, "children": income % 3}} for income in incomes]

    encoder = Encoder.fit([*people, {"features": {"debt": 424_242}}], personal=True)

    assert encoder.edges["children"] == [0.5, 1.5]
    assert encoder.edges.keys() == {"children", "income"}
    assert len(encoder.edges["income"]) == 9
    assert not set(encoder.edges["income"]) & set(incomes)


def test_only_items_with_a_vector_take_room_for_one():
    corpus = Corpus()
    corpus.apply(PutItems([{"id": str(k)} for k in range(1_000)]))
    for value in 1.0, 2.0:
        corpus.apply(PutItems([{"id": id, "vector": [value] * 64} for id in ("3", "4", "5")]))
    corpus.apply(PutItems([{"id": "4"}]))
    corpus.apply(DeleteItems(["5"]))

    assert corpus.item_vectors.values.shape == (3, 64)
    assert corpus.item_vectors.of(corpus.item_rows("234")).sum(axis=1).tolist() == [0, 128, 0]
    assert (corpus.item_vectors.slots >= 0).sum() == 1
