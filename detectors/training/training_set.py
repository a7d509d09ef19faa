"""The examples that a model has learned from, in order. They are all the state it needs."""

from dataclasses import dataclass, field

from detectors.training.examples import Examples, draws, is_current, joined, newest

# Set by judgement. The upper limits bound the stored state and the time that a restore takes.
FEWEST_FRAUDS = 10
_FEWEST_GENUINE = 200
_MOST_FRAUDS = 4000
_ENOUGH_GENUINE, _GENUINE_PER_FRAUD = 16_000, 4
_MOST_ROWS = 60_000


@dataclass
class TrainingSet:
    """All the fraud and a sample of the rest, in batches. A new model starts with batch 0."""

    batches: list[Examples] = field(default_factory=list)
    genuine_share: float = 1.0

    def select(self, examples: Examples) -> Examples:
        """Return the examples to learn from: all frauds and corrections, and a sample."""
        drawn = draws(examples, 1) < self.genuine_share
        chosen: Examples = examples.compress(drawn | examples["fraud"] | examples["corrected"])
        return chosen

    @property
    def rows(self) -> int:
        return sum(map(len, self.batches))

    @property
    def frauds(self) -> int:
        return sum(int(batch["fraud"].sum()) for batch in self.batches)

    @property
    def is_trainable(self) -> bool:
        """Whether batch 0 has enough frauds, and enough genuine events that raised no alert."""
        if not self.batches:
            return False
        fraud, flagged = self.batches[0]["fraud"], self.batches[0]["flagged"]
        ordinary, alarms = (~fraud & ~flagged).sum(), (~fraud & flagged).sum()
        return bool(fraud.sum() >= FEWEST_FRAUDS and ordinary >= max(_FEWEST_GENUINE, alarms / 4))

    @property
    def is_outgrown(self) -> bool:
        """Whether the set has grown enough to need a new encoder, or to need thinning."""
        first_frauds = int(self.batches[0]["fraud"].sum())
        young = first_frauds < _MOST_FRAUDS / 3
        growth = 2 if len(self.batches[0]) < _ENOUGH_GENUINE / 2 else 3  # a small model is cheap
        return (young and self.frauds >= growth * first_frauds) or self.rows > _MOST_ROWS

    def start_over(self, frauds: int = _MOST_FRAUDS) -> None:
        """Replace all batches by one of the newest examples, back to that many `frauds`."""
        examples = joined(self.batches)
        examples = examples.compress(is_current(examples))
        examples["corrected"] = False
        examples = examples[newest(examples["fraud"], frauds)]
        count = int(examples["fraud"].sum())
        wanted = max(_ENOUGH_GENUINE, _GENUINE_PER_FRAUD * count)
        change = wanted / max(len(examples) - count, 1)
        # A higher share cannot bring back dropped examples, so it rises only when far too low.
        if change < 1 or len(examples) < 2 * count:
            self.genuine_share = min(1.0, self.genuine_share * min(change, 2))
        self.batches = [self.select(examples)]
