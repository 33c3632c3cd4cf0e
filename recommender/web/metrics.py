"""Prometheus metrics, and a log line for each failed call. Both name a call by its route, never by its path."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

import structlog
from flask import Flask, Response, g, request
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from recommender.errors import Unavailable
from recommender.reports.status import Serving
from recommender.service import Recommender
from recommender.web.routes import Call, route

log = structlog.get_logger()

CALLS = Counter("recommender_http_requests", "HTTP calls", ["method", "route", "status"])
SECONDS = Histogram(
    "recommender_http_request_seconds",
    "Time from reading a call to answering it",
    ["method", "route"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5),
)
ALARMS = {
    "refit_rejected": "Was the last refit clearly worse, and not activated?",
    "clicks_collapsed": "Have clicks vanished across all articles, for the site or a segment?",
    "clicks_exploded": "Have clicks risen far beyond the usual, for the site or a segment?",
}
# Each has one sample or, during an experiment, one for each arm.
MODELS: dict[str, tuple[str, Callable[[Serving], float | None]]] = {
    "version": ("The version being served; 0 before the first", lambda one: one.model_version),
    "timestamp_seconds": ("When it was fitted", lambda one: one.fitted_at.timestamp() if one.fitted_at else None),
    "held": ("Does a rollback hold it?", lambda one: one.held),
    "damaged": ("Is the active version damaged?", lambda one: one.damaged_version is not None),
}


class State(Collector):
    """Reads the gauges from the database at each scrape, so that no worker, dead or alive, holds a stale one."""

    def __init__(self, service: Recommender) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        up = 0
        with suppress(Unavailable):
            yield from self._from_database()
            up = 1
        yield GaugeMetricFamily("recommender_database_up", "Does the database answer?", up)

    def _from_database(self) -> Iterator[Metric]:
        self._service.ready()
        status = self._service.status()
        yield GaugeMetricFamily("recommender_healthy", "Is the site free of problems?", not status.problems)
        yield GaugeMetricFamily("recommender_live_articles", "The articles that may be shown", status.live_articles)
        for name, (meaning, read) in MODELS.items():
            family = GaugeMetricFamily(f"recommender_model_{name}", meaning)
            for one in status.serving:
                if (value := read(one)) is not None:
                    family.add_sample(family.name, {"arm": one.arm} if one.arm else {}, value)
            yield family
        for name, meaning in ALARMS.items():
            yield GaugeMetricFamily(f"recommender_{name}", meaning, name in status.alarms)
        healthy = GaugeMetricFamily("recommender_job_healthy", "Is a job keeping up?", labels=["job_name"])
        ended = GaugeMetricFamily(
            "recommender_job_timestamp_seconds", "When a job last ended", labels=["job_name", "status"]
        )
        for job in status.jobs:
            healthy.add_metric([job.job], not job.problem)
            for how, when in job.last_ended.items():
                ended.add_metric([job.job, how], when.timestamp())
        yield from (healthy, ended)


@route("GET", "/metrics", "serve", answer=str)
def metrics(call: Call) -> Response:
    """Prometheus metrics, summed over this server's workers"""
    registry = CollectorRegistry()
    registry.register(MultiProcessCollector(None) if "PROMETHEUS_MULTIPROC_DIR" in os.environ else REGISTRY)
    registry.register(State(call.service))
    return Response(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)


@cache
def _series(method: str, route: str, status: int) -> tuple[Counter, Histogram]:
    return CALLS.labels(method, route, status), SECONDS.labels(method, route)


def count(method: str, route: str, status: int) -> None:
    """Count a call that was not worked on."""
    _series(method, route, status)[0].inc()


def record(method: str, route: str, status: int, seconds: float, access_log: bool) -> None:
    """Count a call and its duration, and log it if it failed."""
    calls, timing = _series(method, route, status)
    calls.inc()
    timing.observe(seconds)
    if access_log or status >= 400:
        log.info("request", method=method, route=route, status=status, seconds=round(seconds, 6))


def observe(app: Flask, access_log: bool) -> None:
    """Record every call that a Flask app answers."""

    @app.before_request
    def start() -> None:
        g.started = time.perf_counter()

    @app.after_request
    def finish(response: Response) -> Response:
        rule = request.url_rule
        method, path = (
            (request.method, re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", rule.rule)) if rule else ("other", "unknown")
        )
        record(method, path, response.status_code, time.perf_counter() - g.started, access_log)
        return response
