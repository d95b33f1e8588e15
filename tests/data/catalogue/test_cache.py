from foldin.data.catalogue.cache import LEAST_BYTES, DerivedCache


def test_an_entry_too_large_for_the_cache_leaves_the_others_in_it():
    cache = DerivedCache()
    cache.put("small", 1, 100, items=10)

    cache.put("huge", 2, LEAST_BYTES, items=10)

    assert (cache.get("small"), cache.get("huge")) == (1, None)
