import asyncio

from foldin.service.state import idle


async def queries_before_work(count):
    """How many of `count` queries, which come one a turn, have begun when background work may go on."""
    time = idle.IdleTime()

    async def query():
        while time.queries < count:
            time.queries += 1
            await asyncio.sleep(0)

    queries = asyncio.create_task(query())
    await time.wait()
    queries.cancel()
    return time.queries


def test_background_work_waits_for_a_gap_in_the_queries(monkeypatch):
    monkeypatch.setattr(idle, "LONGEST_WAIT_SECONDS", 3_600)

    assert asyncio.run(queries_before_work(50)) == 50


def test_background_work_goes_on_though_the_queries_never_end():
    assert asyncio.run(asyncio.wait_for(queries_before_work(float("inf")), 60)) < float("inf")
