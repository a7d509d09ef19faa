"""Running totals of a flow's outcomes."""

from collections import Counter

from dataflows.batches import Outcome
from dataflows.sinks.metrics import OUTCOMES
from dataflows.sinks.writer import Writer


class Totals(Writer):
    """Accounts for every record read."""

    def __init__(self) -> None:
        names = ("read", *OUTCOMES, "late", "flagged", "folded", "alerts", "windows")
        self.counts = Counter(dict.fromkeys(names, 0))
        self.rejections: Counter[tuple[str | None, str]] = Counter()
        self.warm_up_left = 0
        self.complete = False

    def write(self, outcome: Outcome) -> None:
        self.counts.update(outcome.counts, alerts=len(outcome.alerts), windows=len(outcome.windows))
        self.counts["read"] += sum(outcome.counts[name] for name in OUTCOMES)
        self.rejections.update((r.field, r.reason) for r in outcome.batch.rejections)
        self.warm_up_left, self.complete = outcome.warm_up_left, outcome.batch.last

    def __str__(self) -> str:
        counts = self.counts
        return (
            f"Read {counts['read']:,}: {counts['scored']:,} scored, "
            f"{counts['warming_up']:,} warming up, {counts['rejected']:,} rejected, "
            f"{counts['duplicates']:,} duplicates. Flagged {counts['flagged']:,} "
            f"({counts['flagged'] / max(counts['scored'], 1):.2%}), in {counts['alerts']:,} alerts."
        )
