"""Counts what became of the records of a run."""

import math
from collections import Counter
from collections.abc import Iterator

from dataflows.core.batches import OUTCOMES, Outcome
from dataflows.core.protocols import Writer
from dataflows.labels.verdicts import LABEL_OUTCOMES
from detectors.training.quality import ModelStatus

_OF_EVENTS = "reused_ids", "late", "very_late", "future", "without_rate", "short_windows", "flagged"
_OF_ALERTS = "muted", "folded", "withheld", "alerts", "windows"
RejectionCounts = Counter[tuple[str | None, str]]  # by field and reason


class RunCounts(Writer):
    """Accounts for every record read."""

    def __init__(self) -> None:
        self.counts = Counter(dict.fromkeys(("read", *OUTCOMES, *_OF_EVENTS, *_OF_ALERTS), 0))
        self.rejections = RejectionCounts()
        self.warm_up_left = 0
        self.complete = False
        self.labels = Counter(dict.fromkeys(LABEL_OUTCOMES, 0))
        self.statuses: list[ModelStatus] = []
        self.loaded_decides = False  # the classifier of `detector.start_from`

    def write(self, outcome: Outcome) -> None:
        self.counts.update(outcome.counts, alerts=len(outcome.alerts), windows=len(outcome.windows))
        self.counts["read"] += sum(outcome.counts[name] for name in OUTCOMES)
        self.rejections.update((r.field, r.reason) for r in outcome.batch.rejections if not r.label)
        self.warm_up_left, self.complete = outcome.status.warm_up_left, outcome.batch.last
        if learning := outcome.status.learning:
            self.labels.update(learning.counts)
            self.statuses = learning.statuses
            self.loaded_decides = bool(learning.deciding) and not self.statuses[0].proved

    def __str__(self) -> str:
        counts = self.counts
        others = "".join(
            f", {counts[name]:,} {name}" for name in ("filtered", "updates") if counts[name]
        )
        return (
            f"Read {counts['read']:,}: {counts['scored']:,} scored, "
            f"{counts['warming_up']:,} warming up, {counts['rejected']:,} rejected, "
            f"{counts['duplicates']:,} duplicates{others}. Flagged {counts['flagged']:,} "
            f"({counts['flagged'] / max(counts['scored'], 1):.2%}), in {counts['alerts']:,} alerts."
        )

    def about_learning(self) -> Iterator[str]:
        """Yield a line on the labels and one on each model, if there are any."""
        if self.statuses:
            counted = ", ".join(f"{count:,} {name}" for name, count in self.labels.items() if count)
            yield f"Labels: {counted.replace('_', ' ') or 'none arrived'}."
        if self.loaded_decides:
            yield "The loaded classifier decides."
        for index, model in enumerate(self.statuses):
            name, quality = f"{'Shadow' if index else 'Model'} {model.name}", model.quality
            if quality is None or math.isnan(quality.average_precision):
                yield f"{name} has had too few labels to be tested."
            else:
                verdict = "has proved itself" if model.proved else "has not proved itself"
                precision = f"average precision {quality.average_precision:.3f}"
                yield f"{name} {verdict}: {precision} on the latest labels."
