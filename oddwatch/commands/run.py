"""`oddwatch run`: live monitoring of a topic."""

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from dataflows import kafka
from dataflows.batches import Outcome
from dataflows.control import Control
from dataflows.errors import OddwatchError
from dataflows.flow import Job
from dataflows.labels.feed import with_labels
from dataflows.layout import Layout
from dataflows.runner import run_live
from dataflows.settings import Settings, load_settings
from dataflows.sinks.json_lines import AlertLog
from dataflows.sinks.metrics import MetricsWriter
from dataflows.sinks.topics import TopicWriter
from dataflows.sinks.writer import Writer, ready
from dataflows.sources.reader import Reader
from dataflows.sources.topic import TopicReader
from detectors.arrays import State
from oddwatch.fields import settle_fields
from oddwatch.places import Place
from oddwatch.terminal import say
from oddwatch.totals import Totals

_log = logging.getLogger("oddwatch")


def run(config: Path | None) -> None:
    # A column or file of labels is hindsight, which only a replay has.
    settings = load_settings(config).changed("labels", column=None, file=None)
    if not (settings.events.numeric or settings.events.textual):
        # A guess could come out differently at the next start, and no longer fit the state.
        raise OddwatchError(
            "`run` needs the fields under [events]. To get them: "
            "oddwatch init kafka://HOST:PORT/TOPIC > oddwatch.toml"
        )
    settle_fields(Place(settings, None))
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    totals = Totals()
    monitor(settings, {"totals": totals, "log": _StateLog()}, Control())
    say(f"Stopped, with the state saved. {totals}")


def monitor(settings: Settings, observers: Mapping[str, Writer], control: Control) -> None:
    """Run the live flow, with `observers` beside its own sinks, until `control` stops it."""

    def open_reader(state: State | None) -> Reader:
        if settings.labels.topic:
            kafka.require_topic(
                kafka.producer(settings.kafka), settings.kafka, settings.labels.topic
            )
        return with_labels(TopicReader.live(settings, state), settings, state, live=True)

    layout = Layout(settings, timed=True)
    sinks = ready(observers)
    sinks["topics"] = lambda _: TopicWriter(settings.kafka, settings.labels.topic)
    sinks["metrics"] = lambda _: MetricsWriter(settings, layout)
    if settings.alerts.file:
        sinks["alert_log"] = partial(AlertLog, settings.alerts.file)
    _log.info("Reading %s; alerts go to %s", settings.kafka.topic, settings.kafka.alerts_topic)
    run_live(Job(settings, layout, open_reader, sinks, control))


class _StateLog(Writer):
    """Logs changes of state. Alerts about events name entities, so they stay out of logs."""

    def __init__(self) -> None:
        self._warm: bool | None = None
        self._proved = False

    def write(self, outcome: Outcome) -> None:
        if self._warm != (warm := outcome.status.warm_up_left == 0):
            self._warm = warm
            left = f"Warming up: scoring starts after {outcome.status.warm_up_left} more events"
            _log.info("Scoring" if warm else left)
        if (learning := outcome.status.learning) and learning.standings[0].proved != self._proved:
            self._proved = learning.standings[0].proved
            _log.info("The %s decides from now on", "classifier" if self._proved else "distance")
        for alert in outcome.alerts:
            if "window" in alert:
                _log.warning("Window %d: %s", alert["window"], alert["message"])
