"""Metrics of the run itself. They stay true while the flow stands still."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from dataflows.vitals import Vitals

_BY_SINK = {
    "waiting": (GaugeMetricFamily, "waiting_alerts", "Alerts that the sink has yet to take."),
    "parked": (GaugeMetricFamily, "parked_alerts", "Alerts kept aside because the sink refuses."),
    "delivered": (CounterMetricFamily, "delivered_alerts", "Alerts that the sink took."),
    "failures": (CounterMetricFamily, "failures", "Attempts to deliver that failed."),
}


@dataclass(frozen=True, eq=False)
class PipelineMetrics(Collector):
    vitals: Vitals

    def collect(self) -> Iterator[Metric]:
        vitals = self.vitals
        gauges = {
            "kafka_up": ("1 while the input topic can be read.", not vitals.kafka_problem),
            "lag_messages": ("Messages in the topic that are not yet read.", vitals.lag),
            "state_bytes": ("The size of the state on disk.", vitals.state_bytes),
            "snapshot_timestamp_seconds": ("When the state was last saved.", vitals.saved_at),
            "mutes_valid": ("0 while the file of mutes cannot be used.", not vitals.mutes_problem),
        }
        for name, (meaning, value) in gauges.items():
            yield GaugeMetricFamily(f"oddwatch_{name}", meaning, value)
        for field, (kind, name, meaning) in _BY_SINK.items():
            family = kind(f"oddwatch_sink_{name}", meaning, labels=["sink"])
            for sink, own in [*vitals.sinks.items()]:
                family.add_metric([sink], getattr(own, field))
            yield family
        yield _flags(
            "input_problem", "1 while most input has it.", "problem", vitals.input_problems
        )
        yield _flags("field_missing", "1 while no event has it.", "field", vitals.missing_fields)


def _flags(name: str, meaning: str, label: str, flags: dict[str, bool]) -> Metric:
    family = GaugeMetricFamily(f"oddwatch_{name}", meaning, labels=[label])
    for key, raised in [*flags.items()]:
        family.add_metric([key], raised)
    return family
