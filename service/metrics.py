"""Prometheus metrics. Several workers count in shared files, so any of them reports the sum."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, Summary, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
LATENCY_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10)
# These are read at each scrape.
GAUGES = {
    "ready": "1 if /readyz passes.",
    "replica_failed": "1 if the answering worker cannot follow the change log; GET /model has the cause.",
    "database_up": "1 if the database answered this scrape; the gauges below need it.",
    "trainer_up": "1 if a trainer holds the lease.",
    "training_pending_interactions": "Interactions that are not learned yet.",
    "training_lag_seconds": "How long the oldest interaction that is not learned has waited.",
    "training_failed": "1 if the trainer is failing or its last model was rejected; see GET /model.",
    "model_age_seconds": "Time since the served generation was trained from scratch.",
    "replica_lag_entries": "Entries of the change log that the answering worker has not applied.",
    "interactions": "Stored interactions.",
}


class _Gauges(Collector):
    def __init__(self, values: Mapping[str, float], failures: Mapping[Any, int]) -> None:
        self._values, self._failures = values, failures

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, value in self._values.items():
            yield GaugeMetricFamily(f"foldin_{name}", GAUGES[name], value)
        about = "How many times in a row the trainer has failed at this work; GET /model has the cause."
        failures = GaugeMetricFamily("foldin_trainer_failures", about, labels=["work"])
        for work, attempts in self._failures.items():
            failures.add_metric([work], attempts)
        yield failures


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._latency = Histogram(
            "foldin_request_duration_seconds",
            "Time from a request's head to its answer.",
            ["method", "route", "status"],
            buckets=LATENCY_BUCKETS,
            registry=self.registry,
        )
        self._errors = Counter(
            "foldin_request_errors",
            "Answers with a status of 400 or more.",
            ["method", "route", "status"],
            registry=self.registry,
        )
        rankings = Counter(
            "foldin_rankings",
            'Rankings by their source; "popular" is the fallback.',
            ["source"],
            registry=self.registry,
        )
        self.rankings = {source: rankings.labels(source) for source in ("model", "popular")}
        self.tracked = Counter(
            "foldin_tracked_messages",
            "Messages of Segment's tracking API, by what became of them.",
            ["outcome"],
            registry=self.registry,
        )
        self.recall = Summary(
            "foldin_index_recall",
            "For sampled rankings, the share of the exact answer that the index found.",
            registry=self.registry,
        )
        self._series: dict[tuple[str, str, int], Histogram] = {}  # `labels` costs more than `observe`

    def count_request(self, method: str, route: str, status: int, seconds: float) -> None:
        labels = (method, route, status)
        if (series := self._series.get(labels)) is None:
            series = self._series[labels] = self._latency.labels(*labels)
        series.observe(seconds)
        if status >= 400:
            self._errors.labels(*labels).inc()

    def render(self, gauges: Mapping[str, float], failures: Mapping[Any, int]) -> bytes:
        counts: Collector = self.registry
        if FOLDER_VARIABLE in os.environ:
            counts = MultiProcessCollector(None)  # type: ignore[no-untyped-call]
        return generate_latest(counts) + generate_latest(_Gauges(gauges, failures))
