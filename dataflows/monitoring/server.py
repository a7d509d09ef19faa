"""Serves /metrics, /healthz and /readyz."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app, start_http_server

from dataflows.core.errors import OddwatchError
from dataflows.core.health import Health
from dataflows.monitoring.host import HostMetrics
from dataflows.monitoring.pipeline import PipelineMetrics
from dataflows.runtime.workers import WorkerInfo
from dataflows.settings.operation import MetricsSettings

_log = logging.getLogger("oddwatch")


@contextmanager
def serving(
    settings: MetricsSettings, worker: WorkerInfo, health: Health
) -> Iterator[CollectorRegistry]:
    """Serve the endpoints during the block, and yield the registry for further metrics."""
    registry = CollectorRegistry()
    registry.register(HostMetrics(worker, health))
    if worker.leads:
        registry.register(PipelineMetrics(health))
    metrics = make_wsgi_app(registry)

    def answer(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        if request["PATH_INFO"] not in ("/healthz", "/readyz"):
            exposition: Iterable[bytes] = metrics(request, respond)
            return exposition
        obstacles = health.obstacles
        failing = health.stuck if request["PATH_INFO"] == "/healthz" else obstacles
        status = "503 Service Unavailable" if failing else "200 OK"
        respond(status, [("Content-Type", "application/json")])
        report = {"ready": not obstacles, "problems": obstacles + health.warnings}
        return [json.dumps(report).encode()]

    try:
        server, _ = start_http_server(settings.port, addr=settings.host, registry=registry)
    except OSError as error:
        raise OddwatchError(
            f"cannot serve metrics on {settings.host}:{settings.port}: {error.strerror}; "
            "set metrics.port"
        ) from None
    server.set_app(answer)
    _log.info("Metrics at http://%s:%d/metrics", settings.host, server.server_port)
    try:
        yield registry
    finally:
        server.shutdown()
        server.server_close()
