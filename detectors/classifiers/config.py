"""The settings of a classifier: which model it is, and how its scores become flags."""

from dataclasses import dataclass
from typing import Literal

from detectors.classifiers.costs import Costs

ModelName = Literal[
    "ensemble",
    "logistic_regression",
    "naive_bayes",
    "hoeffding_tree",
    "adaptive_random_forest",
    "bagging",
    "boosting",
    "gradient_boosting",
    "linear_svm",
    "kernel_svm",
    "network",
    "two_stage",
    "phua",
]
Combination = Literal["stacking", "vote", "select"]


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """A model's name and options. Each model reads only the options that concern it."""

    name: ModelName = "ensemble"
    title: str = ""  # what outputs call it, if not its name
    seed: int = 0
    criterion: Literal["entropy", "gini"] = "entropy"
    trees: int = 10
    max_depth: int = 8
    hidden_units: int = 32
    weight_decay: float = 0.001
    passes: int = 0  # over its first training batch; 0 leaves the number to the model
    corrector: Literal["network", "kernel_svm"] = "network"
    members: tuple[ModelName, ...] = ("naive_bayes", "hoeffding_tree", "network")
    fraud_shares: tuple[float, ...] = (0.5, 0.4, 0.3)
    partitions: int = 3
    combine: Combination = "stacking"

    def __post_init__(self) -> None:
        for option in ("trees", "max_depth", "hidden_units", "partitions"):
            if not 1 <= getattr(self, option) <= 512:
                raise ValueError(f"{option} must be from 1 to 512")
        if not (0 <= self.weight_decay <= 1 and self.seed >= 0):
            raise ValueError("weight_decay must be from 0 to 1, and seed at least 0")
        if not 0 <= self.passes <= 64:
            raise ValueError("passes must be from 0 to 64")
        if not (self.fraud_shares and all(0 < share < 1 for share in self.fraud_shares)):
            raise ValueError("fraud_shares must list numbers between 0 and 1")
        if not self.members or {"ensemble", "phua"} & set(self.members):
            raise ValueError("members must list single models")

    @property
    def shown_as(self) -> str:
        return self.title or self.name


@dataclass(frozen=True)
class DecisionSettings:
    """How scores become flags: by `costs`, or else so as to flag a `rate` of genuine events."""

    rate: float
    costs: Costs | None
    rebuild_below: float  # a share of the savings that were possible
    threshold: float | None = None  # a probability, which overrides both
