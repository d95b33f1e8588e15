from foldin.data.catalogue.recent import LEAST_BYTES, Recent


def test_an_entry_too_large_for_the_cache_leaves_the_others_in_it():
    recent = Recent()
    recent.put("small", 1, 100, items=10)

    recent.put("huge", 2, LEAST_BYTES, items=10)

    assert (recent.get("small"), recent.get("huge")) == (1, None)
