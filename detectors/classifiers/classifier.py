"""A finished classifier: everything needed to score, flag and explain events."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from detectors.arrays import Floats, Ints, Mask, Singles
from detectors.classifiers.config import DecisionSettings
from detectors.classifiers.costs import Costs
from detectors.classifiers.encoder import Encoder
from detectors.classifiers.scorers import LossModel, Scorer
from detectors.classifiers.stacking import Stacker
from detectors.robust.cutoff import in_dimensions

RATES = np.geomspace(1e-6, 0.5, 64)  # the false-alarm rates for which thresholds are kept


class CompiledMember(NamedTuple):
    """One member's scorer, with the corrections that its log-odds need."""

    scorer: Scorer
    view: slice  # of the encoded rows
    trust: float  # log-odds beyond this are compressed
    offset: float  # corrects for the undersampling of genuine examples


@dataclass(frozen=True)
class CompiledEnsemble:
    """The compiled members of a model, and the encoder that feeds them."""

    encoder: Encoder
    members: list[CompiledMember]

    def member_log_odds(self, features: Singles, wanted: Ints | None = None) -> Floats:
        """Return the log-odds (members, n) of all members, or of those `wanted` and 0 elsewhere."""
        encoded = self.encoder(features)
        log_odds = np.zeros((len(self.members), encoded.shape[1]))
        for member in range(len(log_odds)) if wanted is None else wanted:
            scorer, view, trust, offset = self.members[member]
            log_odds[member] = trust * np.arcsinh(scorer(encoded[view]) / trust) + offset
        return log_odds


class Prediction(NamedTuple):
    log_odds: Floats
    savings: Floats | None  # expected from investigating each event; None without costs
    flagged: Mask


@dataclass(frozen=True)
class Classifier:
    version: int
    ensemble: CompiledEnsemble
    stacker: Stacker
    typical: Singles  # the raw features (p,) of an ordinary genuine event
    costs: Costs | None
    loss: LossModel | None
    threshold: float  # in log-odds; it decides if there are no costs
    proved: bool  # see `has_proved_itself`
    thresholds: Floats  # for each of RATES
    by_threshold: bool = False  # the threshold decides even if there are costs

    def with_settings(self, decision: DecisionSettings) -> "Classifier":
        """Return the same model, set up for a run with another rate or other costs."""
        threshold = float(np.interp(np.log(decision.rate), np.log(RATES), self.thresholds))
        return replace(self, costs=decision.costs, threshold=threshold).with_override(decision)

    def with_override(self, decision: DecisionSettings) -> "Classifier":
        """Return the same model with the user's fixed threshold, if there is one."""
        if decision.threshold is None:
            return replace(self, by_threshold=False)
        return replace(self, threshold=float(logit(decision.threshold)), by_threshold=True)

    def on_features(
        self, places: Ints, p: int, distance_row: int, freedom: tuple[int, int]
    ) -> "Classifier":
        """Return the model for `p` features, among which it has its own at `places`.

        `freedom` has the distance's degrees of freedom before and after.
        """

        def spread(values: Singles, blank: float) -> Singles:
            wide = np.full(p, blank, np.float32)
            wide[places] = values
            return wide

        encoder, knots = self.ensemble.encoder, np.append(np.geomspace(1, 2000, 200), 1e30)
        own = in_dimensions(knots, *freedom[::-1])
        if encoder.distance_map is not None:
            own = np.interp(own, *encoder.distance_map)
        encoder = replace(
            encoder,
            sources=places[encoder.sources],
            centre=spread(encoder.centre, 0),
            scale=spread(encoder.scale, 1),
            distance_row=distance_row,
            distance_map=None if np.array_equal(knots, own) else np.array([knots, own]),
        )
        typical = spread(self.typical, np.nan)
        typical[distance_row] = in_dimensions(typical[distance_row], *freedom)
        return replace(self, ensemble=replace(self.ensemble, encoder=encoder), typical=typical)

    def log_odds(self, features: Singles) -> Floats:
        """Return the calibrated log-odds of fraud for `features` (p, n)."""
        return self.stacker(self.ensemble.member_log_odds(features, self.stacker.active_members))

    def predict(
        self, features: Singles, sizes: Floats | Singles, log_odds: Floats | None = None
    ) -> Prediction:
        """Score and flag events. Pass their `log_odds` if those are already known."""
        log_odds = self.log_odds(features) if log_odds is None else log_odds
        if self.costs is None:
            return Prediction(log_odds, None, log_odds > self.threshold)
        losses = self.loss(sizes, self.ensemble.encoder(features)) if self.loss else None
        savings = self.costs.expected_saving(log_odds, self.costs.at_stake(sizes, losses))
        flagged = log_odds > self.threshold if self.by_threshold else savings > 0
        return Prediction(log_odds, savings, flagged)

    def shares(self, features: Singles) -> Floats:
        """Return each feature's share (p, n) of an event's log-odds.

        A share is how far the log-odds fall when that feature takes its typical value. For a vote,
        the members' log-odds are summed, because a count of votes ignores small changes.
        """
        p, n = features.shape
        variants = np.repeat(features[:, None], p + 1, axis=1)
        variants[np.arange(p), np.arange(p)] = self.typical[:, None]
        stacker = self.stacker
        log_odds = self.ensemble.member_log_odds(variants.reshape(p, -1), stacker.active_members)
        suspicion = stacker(log_odds) if stacker.voters is None else sum(log_odds)
        by_variant = np.reshape(suspicion, (p + 1, n))
        falls = (by_variant[p] - by_variant[:p]).clip(0)
        # Summed row by row, since NumPy would add in another order for a single event.
        fractions: Floats = falls / np.maximum(sum(falls), np.finfo(float).tiny)
        return fractions
