"""`oddwatch run`: live monitoring of a topic."""

import logging
from pathlib import Path

from dataflows.batches import Outcome
from dataflows.control import Control
from dataflows.errors import OddwatchError
from dataflows.live import monitor
from dataflows.settings import load_settings
from dataflows.sinks.writer import Writer
from oddwatch.fields import settle_fields
from oddwatch.places import Place
from oddwatch.terminal import say
from oddwatch.totals import Totals

_log = logging.getLogger("oddwatch")


def run(config: Path | None, *, accept_gap: bool) -> None:
    # A column or file of labels is hindsight, which only a replay has.
    settings = load_settings(config).changed("labels", column=None, file=None)
    if not (settings.events.numeric or settings.events.textual):
        # A guess could come out differently at the next start, and no longer fit the state.
        raise OddwatchError(
            "`run` needs the fields under [events]. To get them: "
            "oddwatch init kafka://HOST:PORT/TOPIC > oddwatch.toml"
        )
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    _log.setLevel(logging.INFO)  # ours alone: at that level, the HTTP client logs secret URLs
    settle_fields(Place(settings, None))
    totals = Totals()
    monitor(settings, {"totals": totals, "log": _StateLog()}, Control(), accept_gap=accept_gap)
    say(f"Stopped, with the state saved. {totals}")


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
        if (learning := outcome.status.learning) and bool(learning.deciding) != self._proved:
            self._proved = bool(learning.deciding)
            _log.info("The %s decides from now on", "classifier" if self._proved else "distance")
        for alert in outcome.alerts:
            if "window" in alert:
                _log.warning("Window %d: %s", alert["window"], alert["message"])
