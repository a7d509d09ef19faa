"""Stops or warns about a replay whose results would mislead."""

from dataflows.core.batches import Outcome
from dataflows.core.errors import OddwatchError
from dataflows.core.events import cause_of
from dataflows.settings.operation import InputSettings
from oddwatch.console.counts import RejectionCounts, RunCounts
from oddwatch.console.terminal import say

_ENOUGH_TO_JUDGE = 5000  # records
_COMMON = 0.1  # the share of records from which these deserve a warning
_WHEN_COMMON = {
    "duplicates": "{:,} records repeat an earlier one, and were not scored again",
    "reused_ids": "{:,} events have the id of another, so a label may go to the wrong one",
    "future": "{:,} events are dated ahead of what can be true",
}
_WHEN_ANY = {
    "without_rate": "{:,} events are in a currency that currencies.rates lacks, so rules and "
    "features see no amount in them",
    "short_windows": "for {:,} events a feature's window was cut short; raise "
    "profiles.window_events, window_events_per_key or capacity",
}


class GuardedCounts(RunCounts):
    """Counts like `RunCounts`, and stops a replay in which too many records are rejected."""

    def __init__(self, settings: InputSettings) -> None:
        super().__init__()
        self._settings = settings

    def write(self, outcome: Outcome) -> None:
        super().write(outcome)
        read, rejections, last = self.counts["read"], self.rejections, outcome.batch.last
        enough = last or read >= _ENOUGH_TO_JUDGE
        if enough and too_many_rejected(rejections, read, self._settings, last=last):
            cause, count = commonest_rejection(rejections)
            raise OddwatchError(
                f"{rejections.total():,} of the first {read:,} records were rejected, {count:,} of "
                f"them because: {cause}. To go on all the same, raise input.most_rejected"
            )


def too_many_rejected(
    rejections: RejectionCounts, read: int, settings: InputSettings, *, last: bool = True
) -> bool:
    """Return whether the share is over the limit, or the `last` record left nothing valid."""
    rejected = rejections.total()
    return rejected > settings.most_rejected * read or (last and rejected == read > 0)


def commonest_rejection(rejections: RejectionCounts) -> tuple[str, int]:
    (field, reason), count = rejections.most_common(1)[0]
    return cause_of(field, reason), count


def conclude(totals: RunCounts) -> None:
    """Warn of a stream too short to score, of rejections, and of other common faults."""
    counts = totals.counts
    if counts["warming_up"] and not counts["scored"]:
        needed = counts["warming_up"] + totals.warm_up_left
        say(f"Still warming up: scoring starts after {needed} events.", style="yellow")
    if counts["rejected"]:
        cause, count = commonest_rejection(totals.rejections)
        say(f"The commonest rejection ({count:,}): {cause}. See rejected.jsonl.", style="yellow")
    for name, warning in _WHEN_COMMON.items():
        if counts[name] > _COMMON * counts["read"]:
            say(f"Warning: {warning.format(counts[name])}.", style="yellow")
    for name, warning in _WHEN_ANY.items():
        if counts[name]:
            say(f"Warning: {warning.format(counts[name])}.", style="yellow")
    if counts["filtered"] == counts["read"] > 0:
        say("Warning: every record was filtered; check events.keep.", style="yellow")
