"""Running totals of a flow's outcomes."""

import math
from collections import Counter
from collections.abc import Iterator

from dataflows.core.batches import OUTCOMES, Outcome
from dataflows.core.protocols import Writer
from dataflows.labels.verdicts import LABEL_OUTCOMES
from detectors.training.quality import ModelStatus

RejectionCounts = Counter[tuple[str | None, str]]  # by field and reason


class RunCounts(Writer):
    """Accounts for every record read."""

    def __init__(self) -> None:
        names = (
            "read",
            *OUTCOMES,
            "reused_ids",
            "late",
            "very_late",
            "future",
            "flagged",
            "muted",
            "folded",
            "withheld",
            "alerts",
            "windows",
        )
        self.counts = Counter(dict.fromkeys(names, 0))
        self.rejections = RejectionCounts()
        self.warm_up_left = 0
        self.complete = False
        self.labels = Counter(dict.fromkeys(LABEL_OUTCOMES, 0))
        self.standings: list[ModelStatus] = []
        self.borrowed = False  # a loaded classifier decides

    def write(self, outcome: Outcome) -> None:
        self.counts.update(outcome.counts, alerts=len(outcome.alerts), windows=len(outcome.windows))
        self.counts["read"] += sum(outcome.counts[name] for name in OUTCOMES)
        self.rejections.update((r.field, r.reason) for r in outcome.batch.rejections if not r.label)
        self.warm_up_left, self.complete = outcome.status.warm_up_left, outcome.batch.last
        if learning := outcome.status.learning:
            self.labels.update(learning.counts)
            self.standings = learning.standings
            self.borrowed = bool(learning.deciding) and not self.standings[0].proved

    def __str__(self) -> str:
        counts = self.counts
        return (
            f"Read {counts['read']:,}: {counts['scored']:,} scored, "
            f"{counts['warming_up']:,} warming up, {counts['rejected']:,} rejected, "
            f"{counts['duplicates']:,} duplicates. Flagged {counts['flagged']:,} "
            f"({counts['flagged'] / max(counts['scored'], 1):.2%}), in {counts['alerts']:,} alerts."
        )

    def about_learning(self) -> Iterator[str]:
        """A line on the labels and one on each model, if there are any."""
        if self.standings:
            counted = (
                f"{count:,} {name.replace('_', ' ')}"
                for name, count in self.labels.items()
                if count
            )
            yield f"Labels: {', '.join(counted) or 'none arrived'}."
        if self.borrowed:
            yield "The loaded classifier decides."
        for index, standing in enumerate(self.standings):
            name, quality = f"{'Shadow' if index else 'Model'} {standing.name}", standing.quality
            if quality is None or math.isnan(quality.average_precision):
                yield f"{name} has had too few labels to be tested."
            else:
                verdict = "has proved itself" if standing.proved else "has not proved itself"
                precision = f"average precision {quality.average_precision:.3f}"
                yield f"{name} {verdict}: {precision} on the latest labels."
