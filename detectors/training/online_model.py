"""One named model through its life: tested on each label, then taught it, and rebuilt at need."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from detectors.arrays import Ints, Mask, State
from detectors.classifiers.classifier import RATES, Classifier
from detectors.classifiers.config import DecisionSettings, ModelConfig
from detectors.classifiers.loss import fit_loss
from detectors.classifiers.stacking import Stacker
from detectors.training.examples import Examples, joined
from detectors.training.member_trainer import MemberTrainer
from detectors.training.prequential import PrequentialRecord, exam_sample
from detectors.training.quality import (
    ModelStatus,
    Quality,
    has_proved_itself,
    savings,
    thresholds_for_rates,
)
from detectors.training.training_set import FEWEST_FRAUDS, TrainingSet

_SMALLEST_LESSON, _LARGEST_LESSON = (200, FEWEST_FRAUDS), (5000, 500)  # in rows, or in frauds
_ENOUGH_FOR_DRIFT = 100  # genuine rows
_JUDGED_FRAUDS = 100  # savings are judged on this many, and a rebuild keeps at least as many
_USELESS = 0.4  # as a mean error of ranking
_INPUT_DRIFT = 2.0


class OnlineModel:
    """Holds the `classifier` in use, and prepares the next while that goes on scoring."""

    def __init__(self, recipe: ModelConfig, aims: DecisionSettings, categorical: Mask) -> None:
        self.recipe, self._aims, self._categorical = recipe, aims, categorical
        self.classifier: Classifier | None = None
        self.quality: Quality | None = None
        self.exam: PrequentialRecord | None = None
        self.syllabus = TrainingSet()
        self.input_drift = math.nan
        self.rebuilds: Counter[str] = Counter()  # by cause, since this process started
        self._course: MemberTrainer | None = None
        self._work: Iterator[None] | None = None
        self._waiting: list[tuple[Examples, Examples]] = []  # to learn from, and to be tested on
        self._version, self._was_saving, self._was_proved = 0, False, False
        self._recount()

    def offer(self, examples: Examples) -> None:
        """Take newly labelled events, and begin a lesson if enough have gathered."""
        lesson = self.syllabus.select(examples)
        self._waiting.append((lesson, exam_sample(examples, self.syllabus.genuine_share)))
        self._gathered += np.array([len(lesson), np.count_nonzero(lesson["fraud"])])
        if self._work is None and (self._gathered >= self._enough).any():
            self._begin_lesson()

    def standing(self) -> ModelStatus:
        proved = self.classifier is not None and self.classifier.proved
        version = self.classifier.version if self.classifier else 0
        name, rebuilds = self.recipe.shown_as, dict(self.rebuilds)
        return ModelStatus(name, version, proved, self.quality, self.input_drift, rebuilds)

    def study(self) -> bool:
        """Work for a few milliseconds. Return whether there is more to do."""
        if self._work is not None and next(self._work, True):
            self._work = None
        return self._work is not None

    def examine(self, tests: Examples) -> None:
        """Finish any lesson, and calibrate on `tests` without learning from them."""
        while self.study():
            pass
        if self.classifier:
            self.exam = PrequentialRecord.sit(self.classifier, tests)
            for _ in self._prepare():
                pass

    def _begin_lesson(self) -> None:
        """All that changes the stored state happens here, at once; the rest follows from it."""
        lesson, tests = (joined(list(parts)) for parts in zip(*self._waiting, strict=True))
        self._waiting, syllabus = [], self.syllabus
        syllabus.lessons.append(lesson)
        if self.classifier is None or self._course is None:
            syllabus.start_over()
        else:
            latest = PrequentialRecord.sit(self.classifier, tests)
            # What a model said when it knew much less says little about it now.
            frauds = max(2 * _JUDGED_FRAUDS, syllabus.frauds // 3)
            self.exam = exam = (self.exam or latest[:0]).followed_by(latest, frauds)
            if len(genuine := lesson[~lesson["fraud"]]) >= _ENOUGH_FOR_DRIFT:
                self.input_drift = self._course.input_drift(genuine)
            causes = {
                "errors": exam.errors_rose(),
                "savings": self._savings_fell(exam.latest(_JUDGED_FRAUDS)),
                "inputs": len(genuine) >= _ENOUGH_FOR_DRIFT and self.input_drift > _INPUT_DRIFT,
                "growth": syllabus.is_outgrown,
            }
            if cause := next(filter(causes.get, causes), None):
                self._rebuild(cause, exam)
        self._recount()
        if self.syllabus.can_teach:
            self._version, self._was_proved = self._version + 1, self.standing().proved
            self._work = self._prepare()

    def _recount(self) -> None:
        """The rows and frauds that wait, and how many of either make a lesson."""
        sizes = [(len(lesson), lesson["fraud"].sum()) for lesson, _ in self._waiting]
        self._gathered: Ints = np.sum([(0, 0), *sizes], axis=0)
        known = np.array([self.syllabus.rows, self.syllabus.frauds])
        self._enough = (known // 5).clip(_SMALLEST_LESSON, _LARGEST_LESSON)

    def _savings_fell(self, recent: PrequentialRecord) -> bool:
        """A model that never cleared the bar would be no better for being rebuilt each time."""
        if recent.examples["fraud"].sum() < _JUDGED_FRAUDS:
            return False
        _, share = savings(recent.examples, recent.flagged, self._aims.costs)
        was_saving, self._was_saving = self._was_saving, share >= self._aims.rebuild_below
        return was_saving and not self._was_saving

    def _rebuild(self, cause: str, exam: PrequentialRecord) -> None:
        """Old examples go only if what they taught has stopped working altogether."""
        failing, recent = cause in ("errors", "savings"), exam.errors[-_JUDGED_FRAUDS // 2 :]
        fresh = replace(self.syllabus)
        if failing and len(recent) and recent.mean() > _USELESS:
            fresh.start_over(_JUDGED_FRAUDS)
        else:
            fresh.start_over()
        if fresh.can_teach:
            self.syllabus, self._course = fresh, None
            self.rebuilds[cause] += 1
        if cause == "errors":  # or the same rise would be found again
            self.exam = exam.latest(_JUDGED_FRAUDS // 2)

    def _prepare(self) -> Iterator[None]:
        syllabus, aims, exam = self.syllabus, self._aims, self.exam
        if self._course is None:
            self._course = yield from MemberTrainer.open(
                self.recipe, syllabus.lessons[0], self._categorical
            )
        course = self._course
        yield from course.catch_up(syllabus)
        panel, prior = yield from course.compile(syllabus.genuine_share)
        loss = None
        if aims.costs and aims.costs.miss == "learned":
            frauds = joined([lesson[lesson["fraud"]] for lesson in syllabus.lessons])
            encoded = course.encoder(frauds["features"].T)
            loss = yield from fit_loss(frauds["size"], encoded, frauds["loss"])

        exam = exam or PrequentialRecord.blank(syllabus.lessons[0], len(panel.voices))
        examples = exam.examples
        fraud, weights = examples["fraud"].copy(), examples["weight"].astype(np.float64)
        blend = Stacker.fit(exam.opinions, fraud, weights, self.recipe.combine, prior)
        yield
        log_odds = blend(exam.opinions)
        bars = thresholds_for_rates(examples, log_odds, np.append(aims.rate, RATES))
        proved = has_proved_itself(examples, log_odds, already=self._was_proved)
        self.quality = Quality.measure(examples, log_odds, exam.flagged, aims.costs)
        self.classifier = Classifier(
            self._version, panel, blend, course.typical, aims.costs, loss, bars[0], proved, bars[1:]
        ).overruled(aims)

    def snapshot(self) -> State:
        return {
            "lessons": list(self.syllabus.lessons),
            "genuine_share": self.syllabus.genuine_share,
            "exam": self.exam and vars(self.exam),
            "waiting": list(self._waiting),
            "version": self._version,
            "was_saving": self._was_saving,
            "was_proved": self._was_proved,
        }

    def restore(self, state: State) -> None:
        """Teach new members all over again, so that no stored object depends on River."""
        self.syllabus = TrainingSet(list(state["lessons"]), state["genuine_share"])
        self.exam = state["exam"] and PrequentialRecord(**state["exam"])
        self._waiting = list(state["waiting"])
        self._version, self._was_saving = state["version"], state["was_saving"]
        self._was_proved = state["was_proved"]
        self._recount()
        if self.syllabus.can_teach:
            for _ in self._prepare():
                pass
