"""Prequential evaluation: a model is tested on each labelled event before it learns from it."""

from dataclasses import dataclass, replace

import numpy as np
from river.drift import ADWIN

from detectors.arrays import Floats, Ints, Mask
from detectors.classifiers.classifier import Classifier
from detectors.training.examples import Examples, draws, is_current, joined, newest

# Set by judgement, except for ADWIN's significance level, which is River's default.
_MOST_FRAUDS, _MOST_ROWS = 1000, 15_000
_HIGH_SCORE_BOOST = 10
_FALSE_DRIFT = 0.002


def evaluation_sample(examples: Examples, genuine_share: float) -> Examples:
    """Draw all the fraud and a weighted sample of the rest, denser among high scores."""
    chance = np.fmax(_HIGH_SCORE_BOOST * examples["probability"], genuine_share).clip(max=1)
    chance[examples["fraud"] | examples["flagged"] | examples["corrected"]] = 1
    drawn = draws(examples, 1) < chance
    sample: Examples = examples[drawn]
    sample["weight"] /= chance[drawn]
    return sample


@dataclass(frozen=True)
class PrequentialRecord:
    """A model's predictions on its latest test examples, oldest first."""

    examples: Examples
    opinions: Floats  # each member's log-odds (members, n); the stored state fixes this name
    flagged: Mask
    outranked: Floats  # the share of genuine events, tested along with it, that scored higher

    @classmethod
    def evaluate(cls, classifier: Classifier, tests: Examples) -> "PrequentialRecord":
        features = tests["features"].T
        member_log_odds = classifier.ensemble.member_log_odds(features)
        log_odds = classifier.stacker(member_log_odds)
        flagged = classifier.predict(features, tests["size"], log_odds).flagged
        order = log_odds.argsort()
        below = np.append(0, (tests["weight"] * ~tests["fraud"])[order].cumsum(dtype=np.float64))
        # Ties count half, and with no genuine event to compare there is no answer.
        ordered = log_odds[order]
        left, right = ordered.searchsorted(log_odds), ordered.searchsorted(log_odds, "right")
        ranks = (below[left] + below[right]) / 2
        return cls(tests, member_log_odds, flagged, 1 - ranks / (below[-1] or np.nan))

    @classmethod
    def empty(cls, like: Examples, members: int) -> "PrequentialRecord":
        return cls(like[:0], np.empty((members, 0)), np.empty(0, dtype=bool), np.empty(0))

    def __getitem__(self, rows: slice | Ints) -> "PrequentialRecord":
        return PrequentialRecord(*(column[..., rows] for column in vars(self).values()))

    def followed_by(self, later: "PrequentialRecord", frauds: int) -> "PrequentialRecord":
        """Append `later`, and keep the newest examples back to at most that many `frauds`."""
        whole = PrequentialRecord(
            joined([self.examples, later.examples]),
            np.hstack([self.opinions, later.opinions]),
            np.append(self.flagged, later.flagged),
            np.append(self.outranked, later.outranked),
        )
        if not (current := is_current(whole.examples)).all():
            whole = whole[np.flatnonzero(current)]
        return whole.latest(min(frauds, _MOST_FRAUDS))[-_MOST_ROWS:]

    def for_members(self, count: int) -> "PrequentialRecord":
        """Drop the last member, or add one that is taken to have agreed with the others."""
        opinions = np.vstack([self.opinions, self.opinions.mean(axis=0)])
        return replace(self, opinions=opinions[:count])

    def latest(self, frauds: int) -> "PrequentialRecord":
        return self[newest(self.examples["fraud"], frauds)]

    @property
    def errors(self) -> Floats:
        """How far down the ranking each fraud came: 0 at the top, and 0.5 by chance."""
        return self.outranked.compress(self.examples["fraud"] & ~np.isnan(self.outranked))

    def errors_rose(self) -> bool:
        """Return whether ADWIN (Bifet and Gavaldà 2007) finds that frauds now rank lower."""
        detector = ADWIN(delta=_FALSE_DRIFT, clock=8)
        for error in self.errors.tolist():
            before = detector.estimation
            detector.update(error)
            if detector.drift_detected and detector.estimation > before:
                return True
        return False
