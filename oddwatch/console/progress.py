"""The progress bar of a replay."""

from rich import progress

from dataflows.core.batches import Outcome
from dataflows.core.protocols import Writer
from oddwatch.console.counts import RunCounts
from oddwatch.console.terminal import console


def progress_bar() -> progress.Progress:
    return progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}"),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )


class ProgressWriter(Writer):
    def __init__(self, bar: progress.Progress, totals: RunCounts) -> None:
        self._bar, self._task, self._totals = bar, bar.add_task("starting", total=1), totals

    def write(self, outcome: Outcome) -> None:
        counts = self._totals.counts
        state = f"{counts['alerts']:,} alerts" if counts["scored"] else "warming up"
        text = f"{counts['read']:,} read, {state}"
        self._bar.update(self._task, completed=outcome.batch.progress.share, description=text)
