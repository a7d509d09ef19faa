"""The model that decides, and the shadows that learn from the same labels beside it."""

from collections.abc import Sequence
from dataclasses import asdict

from detectors.arrays import Mask, State
from detectors.classifiers.classifier import Classifier
from detectors.classifiers.config import DecisionSettings, ModelConfig
from detectors.training.examples import Convert, Examples
from detectors.training.online_model import OnlineModel
from detectors.training.quality import ModelStatus


class ModelSet:
    """Trains several models. The first decides, or a `borrowed` one until the first is proved."""

    def __init__(
        self,
        configs: Sequence[ModelConfig],
        decision: DecisionSettings,
        categorical: Mask,
        borrowed: Classifier | None = None,
    ) -> None:
        self._borrowed = borrowed and borrowed.with_settings(decision)
        self._models = [OnlineModel(config, decision, categorical) for config in configs]
        self.names = [config.shown_as for config in configs]

    @property
    def classifiers(self) -> list[Classifier | None]:
        main, *shadows = (model.classifier for model in self._models)
        return [main if main and main.proved else self._borrowed or main, *shadows]

    def offer(self, examples: Examples) -> None:
        for model in self._models:
            model.offer(examples)

    def train_step(self) -> bool:
        """Work for a few milliseconds. Return whether there is more to do."""
        return any(model.train_step() for model in self._models)

    def statuses(self) -> list[ModelStatus]:
        return [model.status() for model in self._models]

    def snapshot(self) -> State:
        return {"students": [(asdict(model.config), model.snapshot()) for model in self._models]}

    def restore(self, state: State, convert: Convert) -> None:
        """Restore each model. One that is new in the settings inherits the first's examples."""
        no_record = {"exam": None, "was_saving": False, "was_proved": False}
        inherited = state["students"][0][1] | no_record
        for model in self._models:
            wanted = asdict(model.config).items()
            matching = (saved for config, saved in state["students"] if config.items() <= wanted)
            model.restore(next(matching, inherited), convert)
