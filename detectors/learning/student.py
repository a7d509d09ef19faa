"""One named model through its life: tested on each label, then taught it, and rebuilt at need."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from detectors.arrays import Mask, State
from detectors.learning.blend import Blend
from detectors.learning.classifier import Classifier
from detectors.learning.course import Course
from detectors.learning.exam import Exam, exam_sample
from detectors.learning.examples import Examples, joined
from detectors.learning.loss import fit_loss
from detectors.learning.quality import Quality, Standing, has_proved_itself, threshold_for_rate
from detectors.learning.recipe import Aims, Recipe
from detectors.learning.syllabus import FEWEST_FRAUDS, Syllabus

_SMALLEST_LESSON, _LARGEST_LESSON = 200, 4000
_MOST_FRAUDS_WAITING = 500
_JUDGED_FRAUDS = 100  # savings are judged on this many, and a rebuild keeps at least as many
_INPUT_DRIFT = 2.0


class Student:
    """Holds the `classifier` in use, and prepares the next while that goes on scoring."""

    def __init__(self, recipe: Recipe, aims: Aims, categorical: Mask) -> None:
        self.recipe, self._aims, self._categorical = recipe, aims, categorical
        self.classifier: Classifier | None = None
        self.quality: Quality | None = None
        self.exam: Exam | None = None
        self.syllabus = Syllabus()
        self.input_drift = math.nan
        self.rebuilds: Counter[str] = Counter()  # by cause, since this process started
        self._course: Course | None = None
        self._work: Iterator[None] | None = None
        self._waiting: list[tuple[Examples, Examples]] = []  # to learn from, and to be tested on
        self._version, self._was_saving = 0, False

    def offer(self, examples: Examples) -> None:
        """Take newly labelled events, and begin a lesson if enough have gathered."""
        syllabus = self.syllabus
        if len(examples):
            tests = exam_sample(examples, syllabus.genuine_share)
            self._waiting.append((syllabus.select(examples), tests))
        rows = sum(len(lesson) for lesson, _ in self._waiting)
        frauds = sum(np.count_nonzero(lesson["fraud"]) for lesson, _ in self._waiting)
        if self._work is None and (
            rows >= np.clip(syllabus.rows / 5, _SMALLEST_LESSON, _LARGEST_LESSON)
            or frauds >= min(max(syllabus.frauds / 5, FEWEST_FRAUDS), _MOST_FRAUDS_WAITING)
        ):
            self._begin_lesson()

    def standing(self) -> Standing:
        proved = self.classifier is not None and self.classifier.proved
        version = self.classifier.version if self.classifier else 0
        return Standing(
            self.recipe.shown_as,
            version,
            proved,
            self.quality,
            self.input_drift,
            dict(self.rebuilds),
        )

    def study(self) -> bool:
        """Work for a few milliseconds. Return whether there is more to do."""
        if self._work is not None and next(self._work, True):
            self._work = None
        return self._work is not None

    def _begin_lesson(self) -> None:
        """All that changes the stored state happens here, at once; the rest follows from it."""
        lesson, tests = (joined(list(parts)) for parts in zip(*self._waiting, strict=True))
        self._waiting, syllabus = [], self.syllabus
        syllabus.lessons.append(lesson)
        if self.classifier is None or self._course is None:
            syllabus.start_over()
        else:
            cause, kept_frauds = self._reason_to_rebuild(self._sit(self.classifier, tests))
            genuine = lesson[~lesson["fraud"]]
            if len(genuine) >= _SMALLEST_LESSON / 2:
                self.input_drift = self._course.input_drift(genuine)
                cause = cause or ("inputs" if self.input_drift > _INPUT_DRIFT else None)
            if cause := cause or ("growth" if syllabus.is_outgrown else None):
                self._rebuild(cause, kept_frauds)
        if syllabus.can_teach:
            self._version += 1
            self._work = self._prepare()

    def _sit(self, classifier: Classifier, tests: Examples) -> Exam:
        features, panel = tests["features"].T, classifier.panel
        opinions = panel.opinions(features)
        log_odds = classifier.blend(opinions)
        flagged = classifier.flags(log_odds, classifier.savings(log_odds, features, tests["size"]))
        latest = Exam(tests, opinions, flagged)
        # What a model said when it knew much less says little about it now.
        frauds = max(2 * _JUDGED_FRAUDS, self.syllabus.frauds // 3)
        self.exam = (self.exam or latest[:0]).followed_by(latest, frauds)
        return self.exam

    def _reason_to_rebuild(self, exam: Exam) -> tuple[str | None, int | None]:
        """A cause for which old examples mislead, and how many of the newest frauds do not."""
        if (since := exam.frauds_since_misses_rose()) is not None:
            return "errors", max(since, _JUDGED_FRAUDS)
        recent = exam.latest(_JUDGED_FRAUDS)
        if recent.examples["fraud"].sum() < _JUDGED_FRAUDS:
            return None, None
        quality = Quality.measure(
            recent.examples, recent.opinions[0], recent.flagged, self._aims.costs
        )
        # A model that never reached the bar would only get worse on fewer examples.
        fell = self._was_saving and quality.savings_share < self._aims.rebuild_below
        self._was_saving = not fell and (
            self._was_saving or quality.savings_share >= 2 * self._aims.rebuild_below
        )
        return ("savings", _JUDGED_FRAUDS) if fell else (None, None)

    def _rebuild(self, cause: str, kept_frauds: int | None) -> None:
        fresh = replace(self.syllabus)
        fresh.start_over(*[kept_frauds] if kept_frauds else [])
        if fresh.can_teach:
            self.syllabus, self._course = fresh, None
            self.rebuilds[cause] += 1
        if kept_frauds and self.exam:
            self.exam = self.exam.latest(kept_frauds // 2)

    def _prepare(self) -> Iterator[None]:
        syllabus, aims, exam = self.syllabus, self._aims, self.exam
        if self._course is None:
            self._course = yield from Course.open(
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

        exam = exam or Exam(
            syllabus.lessons[0][:0], np.empty((len(panel.scorers), 0)), np.empty(0, bool)
        )
        examples = exam.examples
        weights = examples["weight"].astype(np.float64)
        blend = Blend.fit(
            exam.opinions, examples["fraud"].copy(), weights, self.recipe.combine, prior
        )
        yield
        log_odds = blend(exam.opinions)
        threshold = threshold_for_rate(examples, log_odds, aims.rate)
        proved = has_proved_itself(examples, log_odds)
        self.quality = Quality.measure(examples, log_odds, exam.flagged, aims.costs)
        self.classifier = Classifier(
            self._version, panel, blend, course.typical, aims.costs, loss, threshold, proved
        )

    def snapshot(self) -> State:
        return {
            "lessons": list(self.syllabus.lessons),
            "genuine_share": self.syllabus.genuine_share,
            "exam": self.exam and vars(self.exam),
            "waiting": list(self._waiting),
            "version": self._version,
            "was_saving": self._was_saving,
        }

    def restore(self, state: State) -> None:
        """Teach new members all over again, so that no stored object depends on River."""
        self.syllabus = Syllabus(list(state["lessons"]), state["genuine_share"])
        self.exam = state["exam"] and Exam(**state["exam"])
        self._waiting = list(state["waiting"])
        self._version, self._was_saving = state["version"], state["was_saving"]
        if self.syllabus.can_teach:
            for _ in self._prepare():
                pass
