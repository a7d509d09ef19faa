"""The model that decides, and the shadows that learn from the same labels beside it."""

from collections.abc import Sequence
from dataclasses import asdict

from detectors.arrays import Mask, State
from detectors.classifiers.classifier import Classifier
from detectors.classifiers.config import DecisionSettings, ModelConfig
from detectors.training.examples import Examples
from detectors.training.online_model import OnlineModel
from detectors.training.quality import ModelStatus


class ModelSet:
    """The first of `recipes` decides. While it has not proved itself, a `borrowed` one does."""

    def __init__(
        self,
        recipes: Sequence[ModelConfig],
        aims: DecisionSettings,
        categorical: Mask,
        borrowed: Classifier | None = None,
    ) -> None:
        self._borrowed = borrowed and borrowed.aimed_at(aims)
        self._students = [OnlineModel(recipe, aims, categorical) for recipe in recipes]
        self.names = [recipe.shown_as for recipe in recipes]

    @property
    def classifiers(self) -> list[Classifier | None]:
        main, *shadows = (student.classifier for student in self._students)
        return [main if main and main.proved else self._borrowed or main, *shadows]

    def offer(self, examples: Examples) -> None:
        for student in self._students:
            student.offer(examples)

    def study(self) -> bool:
        """Work for a few milliseconds. Return whether there is more to do."""
        return any(student.study() for student in self._students)

    def standings(self) -> list[ModelStatus]:
        return [student.standing() for student in self._students]

    def snapshot(self) -> State:
        return {"students": [(asdict(s.recipe), s.snapshot()) for s in self._students]}

    def restore(self, state: State) -> None:
        """A model that is new in the settings starts from the examples of the one that decided."""
        no_record = {"exam": None, "was_saving": False, "was_proved": False}
        inherited = state["students"][0][1] | no_record
        for student in self._students:
            wanted = asdict(student.recipe).items()
            matching = (saved for recipe, saved in state["students"] if recipe.items() <= wanted)
            student.restore(next(matching, inherited))
