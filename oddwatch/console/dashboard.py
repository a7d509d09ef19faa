"""The demo's live view in the terminal."""

import time
from collections import deque

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from dataflows.core.batches import Alert, Outcome, Window
from dataflows.core.schema import FeatureSchema
from dataflows.core.values import iso_time
from oddwatch.console.counts import RunCounts
from oddwatch.console.terminal import printable

_COLOURS = {"low": "cyan", "medium": "yellow", "high": "dark_orange", "critical": "bold red"}
_BARS = "▁▂▃▄▅▆▇█"
_SHOWN_ALERTS = 6
_SHOWN_WINDOWS = 40


class Dashboard(RunCounts):
    """Shows the rate, the cutoffs and the latest alerts. Rich draws it from another thread."""

    def __init__(self, schema: FeatureSchema, expected: int) -> None:
        super().__init__()
        self.alerted: set[str] = set()
        self._schema, self._expected = schema, expected
        self._alerts: deque[Alert] = deque(maxlen=_SHOWN_ALERTS)
        self._windows: deque[Window] = deque(maxlen=_SHOWN_WINDOWS)
        self._marks: deque[tuple[float, int]] = deque(maxlen=100)  # wall clock, records read
        self._clock = ""

    def write(self, outcome: Outcome) -> None:
        super().write(outcome)
        self._marks.append((time.monotonic(), self.counts["read"]))
        self._alerts += outcome.alerts
        self._windows += outcome.windows
        self.alerted.update(alert["event_id"] for alert in outcome.alerts)
        if len(outcome.clock):
            self._clock = iso_time(int(outcome.clock[-1]))[:16].replace("T", " ")

    def __rich__(self) -> RenderableType:
        bar = ProgressBar(self._expected, self.counts["read"])
        title = f"Oddwatch: simulated card payments {self._clock}"
        return Group(Panel(Group(self._figures(), bar), title=title), self._latest())

    def _figures(self) -> Table:
        counts, marks, windows = self.counts, list(self._marks), list(self._windows)
        rows = Table.grid(Column(style="dim", width=9), padding=(0, 1))
        if len(marks) < 2 or not counts["read"]:
            rows.add_row("Starting", "The first run compiles for some seconds.")
            return rows
        pace = (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])
        rows.add_row("Events", f"{counts['read']:,} read from Kafka, {pace:,.0f} a second")
        share = counts["flagged"] / max(counts["scored"], 1)
        alerts = f"in {counts['alerts']:,} alerts"
        flagged = f"{counts['flagged']:,} ({share:.2%}, with the fraud), {alerts}"
        rows.add_row("Flagged", flagged if counts["scored"] else "nothing yet: warming up")
        adaptive = windows[-1]["adaptive_cutoff"] if windows else None
        last = f"{adaptive:.1f}" if adaptive else "none (no excess)"
        rows.add_row("Cutoff", f"{self._schema.cutoff:.1f} on arrival; last window's: {last}")
        most = max([1, *(window["flagged"] for window in windows)])
        bars = "".join(_BARS[window["flagged"] * 7 // most] for window in windows)
        rows.add_row("Windows", f"[cyan]{bars}[/] flagged in each")
        return rows

    def _latest(self) -> Table:
        message = Column("Latest alerts", ratio=1)
        table = Table("Time", "Severity", "Who", message, box=None, expand=True)
        for alert in list(self._alerts):
            table.add_row(
                alert["time"][5:16].replace("T", " "),
                Text(alert["severity"], _COLOURS[alert["severity"]]),
                Text(printable(" ".join(alert["entities"].values()) or alert["kind"])),
                Text(printable(alert["message"])),
            )
        return table
