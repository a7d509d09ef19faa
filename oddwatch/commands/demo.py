"""`oddwatch demo`: the live flow on simulated traffic, with nothing to set up."""

import logging
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from confluent_kafka import Producer
from rich.live import Live

from dataflows.core.stop import StopRequest
from dataflows.runtime.workers import WorkerInfo
from dataflows.settings import Settings
from dataflows.settings.operation import KafkaSettings, MetricsSettings, StateSettings
from oddwatch.commands.simulate import send_traffic
from oddwatch.console.dashboard import Dashboard
from oddwatch.console.terminal import console, say
from oddwatch.live.wiring import monitor
from oddwatch.simulator.traffic import FIELDS, Scenario, traffic

_RATE = 5000
_MOST_UNREAD = 10_000  # the embedded broker keeps only a few megabytes a partition


def demo(seconds: float, seed: int) -> None:
    scenario = Scenario(events=round(seconds * _RATE), seed=seed)
    # librdkafka runs a mock broker for as long as the client that asked for it lives.
    host = Producer({"test.mock.num.brokers": 1, "logger": logging.getLogger("oddwatch.kafka")})
    (broker,) = host.list_topics("transactions", timeout=10).brokers.values()
    with tempfile.TemporaryDirectory() as folder:
        # Unvalidated, so that no environment variable can point the demo at a real cluster.
        settings = Settings.model_construct(
            events=FIELDS,
            kafka=KafkaSettings(brokers=f"{broker.host}:{broker.port}"),
            state=StateSettings(directory=Path(folder)),
            metrics=MetricsSettings(port=0),
        )
        dashboard = Dashboard(settings.feature_schema(timed=True), scenario.events)
        _run_flow(scenario, settings, dashboard)
    if not console.is_terminal:
        console.line()  # Rich ends its view with a new line only on a terminal
    say(str(dashboard))
    _compare_with_labels(scenario, dashboard)
    say("Next, your own data: oddwatch replay FILE --out results")


def _run_flow(scenario: Scenario, settings: Settings, dashboard: Dashboard) -> None:
    stop = StopRequest()

    def await_reader(sent: int, slack: int = _MOST_UNREAD) -> bool:
        while sent - dashboard.counts["read"] > slack and not stop.is_set:
            time.sleep(0.01)
        return not stop.is_set

    def feed() -> None:
        try:
            send_traffic(scenario, settings.kafka, _RATE, await_reader)
            await_reader(scenario.events, slack=0)
        finally:
            stop.set()

    with ThreadPoolExecutor() as pool, Live(dashboard, console=console, refresh_per_second=8):
        feeding = pool.submit(feed)
        try:
            monitor(settings, {"dashboard": dashboard}, WorkerInfo(), stop)
        finally:
            stop.set()
        feeding.result()


def _compare_with_labels(scenario: Scenario, dashboard: Dashboard) -> None:
    episodes, caught = set(), set()
    for day in traffic(scenario):
        for payment in day.select(["id", "fraud_episode"]).drop_null().to_pylist():
            if payment["id"] < dashboard.counts["read"]:
                episodes.add(payment["fraud_episode"])
                if str(payment["id"]) in dashboard.alerted:
                    caught.add(payment["fraud_episode"])
    say(f"Without seeing a label, it alerted on {len(caught)} of {len(episodes)} fraud episodes.")
