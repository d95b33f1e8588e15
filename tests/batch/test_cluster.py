"""A real scheduler with two worker processes, on loopback."""

import os
import signal
import socket
import time
from dataclasses import dataclass, field
from itertools import islice
from uuid import uuid4

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster

from foldin.arrays import Array
from foldin.batch import cluster, exports, mapper, scheduling
from foldin.errors import InvalidInput, Unavailable
from tests.batch.tables import table
from tests.waiting import wait_for


def loopback_cluster(workers):
    return LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )


@pytest.fixture(scope="module")
def scheduler():
    # By default a worker is given up if it takes 15 seconds to come back, as it may on a busy machine.
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "300s"}), loopback_cluster(2) as local:
        yield local.scheduler_address


@dataclass
class Numbers:
    values: Array
    copy: str = field(default_factory=lambda: uuid4().hex, init=False)  # another each time it is unpacked


def look_up(numbers, place):
    time.sleep(0.01 * (place % 3))
    return numbers.values[place], numbers.copy


def unpacked_jobs():
    return len(cluster._unpacked)


def test_results_come_in_order_and_each_worker_unpacks_the_shared_value_once(scheduler, monkeypatch):
    monkeypatch.setattr(cluster, "PIECE_BYTES", 100)

    with mapper(scheduler) as run, Client(scheduler) as client:
        results = run(look_up, Numbers(np.arange(40) * 2), range(40))
        early = list(islice(results, 20))
        wait_for(lambda: not any(client.processing().values()))
        client.amm.run_once()  # drops the copies that no task waits for
        values, copies = zip(*early, *results, strict=True)

        assert values == tuple(range(0, 80, 2))
        assert len(set(copies)) <= 2
        wait_for(lambda: not any(client.run(unpacked_jobs).values()))


def test_only_a_few_tasks_are_in_flight(scheduler):
    tasks = iter(range(1_000))

    with mapper(scheduler) as run:
        next(run(look_up, Numbers(np.arange(1_000)), tasks))

    assert next(tasks) < 10


def test_exports_on_a_cluster_equal_local_ones(scheduler, snapshot, user_ids):
    rules = {"filter": {"stock": {"$ne": 1}}, "exclude_seen": False}

    assert table(exports.ranked(snapshot, "similar", {}, scheduler=scheduler)).equals(
        table(exports.ranked(snapshot, "similar", {}))
    )
    assert table(exports.ranked(snapshot, "recommend", rules, user_ids, scheduler=scheduler)).equals(
        table(exports.ranked(snapshot, "recommend", rules, user_ids))
    )


@pytest.mark.parametrize("killed", [1, pytest.param(2, marks=pytest.mark.long)])
def test_an_export_survives_killed_workers(scheduler, snapshot, monkeypatch, killed):
    monkeypatch.setattr(exports, "QUERIES_PER_TASK", 10)
    with Client(scheduler) as client:
        client.wait_for_workers(2)
        workers = list(client.run(os.getpid).values())

    def kill_midway(stage, done, total):
        for pid in workers[:killed] if done == 50 else ():
            os.kill(pid, signal.SIGKILL)

    found = table(exports.ranked(snapshot, "similar", {}, scheduler=scheduler, progress=kill_midway))

    assert found.equals(table(exports.ranked(snapshot, "similar", {})))


def test_a_cluster_with_no_worker_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_SECONDS", 0.2)
    with (
        loopback_cluster(0) as local,
        pytest.raises(Unavailable, match="no worker"),
        mapper(local.scheduler_address),
    ):
        pass


def test_a_scheduler_that_goes_away_during_a_job_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    with loopback_cluster(1) as local, mapper(local.scheduler_address) as run:
        results = run(look_up, Numbers(np.arange(1_000)), range(1_000))
        next(results)
        local.close()

        with pytest.raises(Unavailable, match="lost the Dask scheduler"):
            list(results)


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unheard.getsockname()[1]}"

        with pytest.raises(Unavailable, match=address), mapper(address):
            pass


def test_without_dask_the_error_names_the_extra(monkeypatch):
    monkeypatch.setattr(scheduling, "find_spec", lambda name: None)

    with pytest.raises(InvalidInput, match=r"foldin\[dask\]"), mapper("unused"):
        pass
