"""Measures how well scores rank fraud, with intervals from a block bootstrap."""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detectors.arrays import Floats, Hashes, Ints, Mask

BLOCKS = 60  # frauds come in runs, so single events are not independent
_RESAMPLES, _LEVELS = 500, 2000


class Estimate(NamedTuple):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, resampled: Floats) -> "Estimate":
        known = resampled[~np.isnan(resampled)]
        low, high = np.quantile(known, [0.025, 0.975]) if len(known) else (np.nan, np.nan)
        return cls(float(value), float(low), float(high))


def resamples(blocks: int) -> Floats:
    """Return how often each resample draws each block. The draws are the same for all models."""
    drawn = np.random.default_rng(0).multinomial(blocks, np.full(blocks, 1 / blocks), _RESAMPLES)
    return drawn.astype(np.float64)


def total(values: Floats, blocks: Ints) -> Estimate:
    """Return the sum of `values` with its bootstrap interval."""
    sums = np.bincount(blocks, values)
    return Estimate.around(sums.sum(), resamples(len(sums)) @ sums)


def areas(frauds: Floats, genuine: Floats) -> tuple[Floats, Floats]:
    """Return average precision and ROC AUC from the counts (..., levels), highest score first."""
    hits, alarms = frauds.cumsum(axis=-1), genuine.cumsum(axis=-1)
    with np.errstate(invalid="ignore", divide="ignore"):
        precision = (frauds * hits / (hits + alarms).clip(1e-300)).sum(axis=-1) / hits[..., -1]
        area = (genuine * (hits - frauds / 2)).sum(axis=-1) / hits[..., -1] / alarms[..., -1]
    return precision, area


@dataclass(frozen=True)
class Ranking:
    levels: Ints  # of each event among the distinct scores; 0 is the highest
    fraud: Mask
    weights: Floats | float = 1.0  # how many events each stands for

    @classmethod
    def of(cls, scores: Floats, fraud: Mask, weights: Floats | float = 1.0) -> "Ranking":
        return cls(np.unique(-scores, return_inverse=True)[1], fraud, weights)

    @property
    def _by_class(self) -> tuple[Floats, Floats]:
        return np.where(self.fraud, self.weights, 0), np.where(self.fraud, 0, self.weights)

    def counts(self, rows: Mask | slice = slice(None)) -> tuple[Floats, Floats]:
        """Return the weight of frauds and of genuine events at each level."""
        frauds, genuine = (np.bincount(self.levels[rows], w[rows], 1) for w in self._by_class)
        return frauds.astype(np.float64), genuine.astype(np.float64)

    def estimates(self, blocks: Ints) -> tuple[Estimate, Estimate]:
        """Return average precision and ROC AUC. Their intervals use coarser levels, for speed."""
        frauds, genuine = self.counts()
        precision, auc = map(float, areas(frauds, genuine))
        firsts = np.unique(frauds.cumsum().searchsorted(np.linspace(1, frauds.sum(), _LEVELS)))
        edges = np.unique(np.append(firsts, firsts + 1))
        coarse = edges.searchsorted(np.arange(len(frauds)), "right")
        shape = blocks.max() + 1, coarse[-1] + 1
        cells = blocks * shape[1] + coarse[self.levels]
        tables = (np.bincount(cells, w, shape[0] * shape[1]).reshape(shape) for w in self._by_class)
        precisions, aucs = areas(*(resamples(shape[0]) @ table for table in tables))
        return Estimate.around(precision, precisions), Estimate.around(auc, aucs)

    def curves(self, points: int = 200) -> dict[str, Floats]:
        """Return recall, precision and the share of events flagged, as the threshold falls."""
        frauds, genuine = self.counts()
        hits, flagged = frauds.cumsum(), (frauds + genuine).cumsum()
        by_recall = hits.searchsorted(np.linspace(1, hits[-1], points))
        by_level = np.geomspace(1, len(hits), points) - 1
        at = np.unique(np.append(by_recall, by_level).astype(np.int64))
        return {
            "recall": hits[at] / hits[-1],
            "precision": hits[at] / flagged[at],
            "share": flagged[at] / flagged[-1],
        }


def fitting_top(fraud: Mask, days: Ints, cards: Hashes) -> int:
    """Choose k for card precision: 100, or fewer if a day has few cards or few with a fraud.

    With a larger k, every useful model would find all those cards, and so get the same figure.
    """

    def cards_a_day(rows: Mask) -> float:
        pairs = cards[rows] + days[rows].astype(np.uint64)  # hashes, so these do not collide
        return len(np.unique(pairs)) / max(len(np.unique(days[rows])), 1)

    known = cards != 0
    most = min(cards_a_day(known) / 10, 1.5 * cards_a_day(known & fraud))
    return max(k for k in (1, 2, 3, 5, 10, 20, 50, 100) if k <= max(most, 1))


def daily_card_precision(scores: Floats, fraud: Mask, days: Ints, cards: Hashes, k: int) -> Floats:
    """Return, for each day, the share of its `k` highest-scoring cards that had a fraud that day.

    A card that was caught is left out for a week (Le Borgne and others 2022).
    """
    known = np.flatnonzero(cards != 0)
    by_day = known[days[known].argsort(kind="stable")]
    caught: deque[Hashes] = deque([cards[:0]], maxlen=6)
    shares = []
    for rows in np.split(by_day, np.flatnonzero(np.diff(days[by_day])) + 1):
        blocked, top = set(np.concatenate(caught).tolist()), set[int]()
        for card in cards[rows[np.argsort(-scores[rows], kind="stable")]]:
            if card not in blocked:
                top.add(int(card))
            if len(top) == k:
                break
        hits = top.intersection(cards[rows[fraud[rows]]].tolist())
        caught.append(np.array([*hits], np.uint64))
        shares.append(len(hits) / k)
    return np.array(shares)


def calibration(probabilities: Floats, fraud: Mask) -> dict[str, Floats]:
    """Return the predicted and the real share of fraud in each well-filled probability band."""
    edges = [0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9]
    bands = np.searchsorted(edges, probabilities)
    counts, predicted, real = (np.bincount(bands, w) for w in (None, probabilities, fraud))
    shown = np.maximum(predicted, real) >= 5
    return {"predicted": predicted[shown] / counts[shown], "real": real[shown] / counts[shown]}
