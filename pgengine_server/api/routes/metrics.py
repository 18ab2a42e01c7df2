"""Metrics for Prometheus. No label holds a user's name or id, so the number of series is fixed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import get_args

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from pgengine_server.api.services import UseServices
from pgengine_server.api.serving.inference import QUERY_SECONDS
from pgengine_server.store import Database, jobs, metrics, workers

router = APIRouter(tags=["health"])


class _Scrape(Collector):
    def __init__(self, db: Database) -> None:
        self._db = db

    def collect(self) -> Iterator[Metric]:
        counts, alive = metrics.read(self._db), Counter[str](worker.queue for worker in workers.alive(self._db))
        yield _by("status", get_args(jobs.Status), counts.jobs, "pgengine_jobs", "Jobs.")
        yield _by("queue", get_args(workers.Queue), alive, "pgengine_workers", "Live worker processes.")
        yield GaugeMetricFamily("pgengine_queue_depth", "Jobs that wait for a worker.", counts.queue_depth)
        yield GaugeMetricFamily(
            "pgengine_queue_wait_seconds", "The longest of their waits.", counts.longest_wait_seconds
        )
        yield GaugeMetricFamily("pgengine_pending_deliveries", "Webhook messages to send.", counts.pending_deliveries)
        yield CounterMetricFamily("pgengine_steps", "Steps that workers have taken, in jobs of any kind.", counts.steps)
        yield from QUERY_SECONDS.collect()


def _by(label: str, values: Iterable[str], counts: Mapping[str, int], name: str, meaning: str) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for value in values:
        family.add_metric([value], counts.get(value, 0))
    return family


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(services: UseServices) -> PlainTextResponse:
    """In Prometheus's text format. Query latency is this process's; the rest is the whole deployment's."""
    return PlainTextResponse(generate_latest(_Scrape(services.db)), media_type=CONTENT_TYPE_PLAIN_0_0_4)
