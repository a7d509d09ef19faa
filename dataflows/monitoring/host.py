"""Metrics that every host of a cluster has."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from dataflows.core.health import Health
from dataflows.runtime.workers import WorkerInfo

_SUMMED = ("process_cpu_seconds", "process_resident_memory_bytes")


@dataclass(frozen=True, eq=False)
class HostMetrics(Collector):
    """Exports readiness, and the resources that this host's workers use together."""

    worker: WorkerInfo
    health: Health

    def collect(self) -> Iterator[Metric]:
        worker, ready = self.worker, not self.health.obstacles
        meaning = "1 while events are being read and scored."
        yield GaugeMetricFamily("oddwatch_ready", meaning, ready)
        yield GaugeMetricFamily("oddwatch_workers", "The workers on this host.", len(worker.local))
        meaning = "Times that all workers went back to a snapshot."
        yield CounterMetricFamily("oddwatch_restarts", meaning, worker.restarts)
        totals = {family.name: family for family in _of_process("self")}
        for process in filter(None, (worker.process_ids[number] for number in worker.local[1:])):
            for family in _of_process(process):
                if family.name in _SUMMED:
                    (total,), (more,) = totals[family.name].samples, family.samples
                    totals[family.name].samples = [total._replace(value=total.value + more.value)]
        yield from totals.values()


def _of_process(process: int | str) -> list[Metric]:
    return [*ProcessCollector(pid=lambda: process, registry=None).collect()]
