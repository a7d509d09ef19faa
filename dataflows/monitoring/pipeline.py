"""Metrics of the run itself, which stay current even while the flow is stalled."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from dataflows.core.health import Health

_BY_SINK = {
    "waiting": (GaugeMetricFamily, "waiting_alerts", "Alerts that the sink has yet to take."),
    "parked": (GaugeMetricFamily, "parked_alerts", "Alerts kept aside because the sink refuses."),
    "delivered": (CounterMetricFamily, "delivered_alerts", "Alerts that the sink took."),
    "failures": (CounterMetricFamily, "failures", "Attempts to deliver that failed."),
}


@dataclass(frozen=True, eq=False)
class PipelineMetrics(Collector):
    health: Health

    def collect(self) -> Iterator[Metric]:
        health = self.health
        gauges = {
            "kafka_up": ("1 while the input topic can be read.", not health.kafka_problem),
            "lag_messages": ("Messages in the topic that are not yet read.", health.lag),
            "state_bytes": ("The size of the state on disk.", health.state_bytes),
            "snapshot_timestamp_seconds": ("When the state was last saved.", health.saved_at),
        }
        for files in ("rules", "mutes", "rates"):
            meaning = f"0 while an edit of the {files} cannot be used."
            gauges[f"{files}_valid"] = meaning, files not in health.file_problems
        for name, (meaning, value) in gauges.items():
            yield GaugeMetricFamily(f"oddwatch_{name}", meaning, value)
        for field, (kind, name, meaning) in _BY_SINK.items():
            family = kind(f"oddwatch_sink_{name}", meaning, labels=["sink"])
            for sink, status in [*health.sinks.items()]:
                family.add_metric([sink], getattr(status, field))
            yield family
        problems, missing = health.input_problems, health.missing_fields
        yield _flags("input_problem", "1 while most input has it.", "problem", problems)
        yield _flags("field_missing", "1 while no event has it.", "field", missing)


def _flags(name: str, meaning: str, label: str, flags: dict[str, bool]) -> Metric:
    family = GaugeMetricFamily(f"oddwatch_{name}", meaning, labels=[label])
    for key, raised in [*flags.items()]:
        family.add_metric([key], raised)
    return family
