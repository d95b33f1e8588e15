"""Windows and freshness, worked out the slow way from events given as (user, item, type, time)."""

from collections import Counter

from foldin.schemas.weights import USUAL_WEIGHTS

DAY = 86_400


def window_scores(events, query):
    trending, types = query["ranking"] == "trending", query.get("types")
    length = query.get("days", 7 if trending else 30) * DAY
    newest = max((time for *_, time in events), default=0)
    cells = {
        (user, item, int((newest - time) // length))
        for user, item, word, time in events
        if (word in types if types else USUAL_WEIGHTS[word] > 0)
    }
    users = Counter((item, period) for _, item, period in cells if period <= 3 * trending)
    earlier = max([1, *(period for _, period in users)])
    scores = {}
    for item, _ in users:
        expected = sum(users[item, period] for period in (1, 2, 3)) / earlier
        scores[item] = (users[item, 0] - expected) / (expected + 5) ** 0.5 if trending else users[item, 0]
    return scores


def penalties(events, user, records):
    def product(item):
        return records.get(item, {}).get("group") or (item,)

    newest, showings = max(time for *_, time in events), Counter()
    for who, item, word, time in events:
        if who == user:
            fresh = 0.5 ** ((newest - time) / (7 * DAY))
            showings[product(item)] = showings[product(item)] + fresh if word == "impression" else 0
    return {item: 0.3 * count**0.75 for item in records if (count := showings[product(item)])}
