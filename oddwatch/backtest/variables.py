"""The classifier's features as a person would name them, and as a rule can test them."""

from dataclasses import dataclass

import numpy as np

from dataflows.core.expressions import spelled_field
from dataflows.core.schema import FeatureSchema
from dataflows.privacy.redactor import Redactor
from detectors.arrays import Floats
from detectors.entities.habits import DAY_PARTS
from detectors.explanation.trees import Condition, Rule
from detectors.training.examples import Examples
from oddwatch.backtest.record import BacktestLog

_MOST_VALUES, _MOST_INDICATORS = 12, 150
_FEWEST_EXAMPLES = 30


@dataclass(frozen=True)
class Variable:
    """A number, or whether a category has one value."""

    feature: int
    spelled: str
    code: float | None = None
    value: str = ""  # that code, as a rule spells it
    has_gaps: bool = False

    @property
    def _comparisons(self) -> tuple[str, str]:
        return ("in", "not in") if self.value.startswith("[") else ("==", "!=")

    @property
    def name(self) -> str:
        if self.code is None:
            return self.spelled
        return f"{self.spelled} {self._comparisons[0]} {self.value}"

    def test(self, condition: Condition) -> str:
        if self.code is not None:
            holds, fails = self.name, f"{self.spelled} {self._comparisons[1]} {self.value}"
        else:
            holds = f"{self.spelled} > {condition.threshold:.10g}"
            fails = f"{self.spelled} <= {condition.threshold:.10g}"
        return holds if condition.above else f"not {holds}" if self.has_gaps else fails


class Variables:
    def __init__(self, log: BacktestLog, schema: FeatureSchema, redactor: Redactor) -> None:
        self._schema, self._log, self._redactor = schema, log, redactor
        numbers, indicators = [], []
        for index, source in enumerate(schema.classifier_sources):
            column = log.sample["features"][:, index]
            spelled, gaps = spelled_field(source.name), bool(np.isnan(column).any())
            codes, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            # In a rule, this name would mean the event's field and not the feature.
            shadowed = source.kind in ("distance", "hour") and source.name in schema.fields.names
            if len(codes) < 2 or source.sensitive or shadowed:
                continue
            if source.kind == "amount":
                numbers.append(Variable(index, f"abs({spelled})" if log.refunds else spelled))
            elif not schema.categorical[index]:
                numbers.append(Variable(index, spelled, has_gaps=gaps))
            else:
                # A category with two values needs only one indicator.
                for place in np.argsort(-counts, kind="stable")[len(codes) == 2 : _MOST_VALUES]:
                    code = float(codes[place])
                    if counts[place] >= _FEWEST_EXAMPLES:
                        variable = Variable(index, spelled, code, self.spell(index, code), gaps)
                        indicators.append((counts[place], variable))
        commonest = sorted(indicators, key=lambda pair: -pair[0])[:_MOST_INDICATORS]
        self.all = sorted([*numbers, *(v for _, v in commonest)], key=lambda v: v.feature)

    def spell(self, feature: int, code: float) -> str:
        source = self._schema.classifier_sources[feature]
        if source.kind == "hour":  # the code is the first hour of a part of the day
            return str([*range(int(code), int(code) + 24 // DAY_PARTS)])
        text = self._log.categories[source.field].get(code, "")
        return repr(self._redactor.shown(source.field, text))

    def values(self, examples: Examples) -> Floats:
        """Return the value (examples, variables) of each variable."""
        columns = []
        for variable in self.all:
            is_amount = self._schema.classifier_sources[variable.feature].kind == "amount"
            column = examples["size"] if is_amount else examples["features"][:, variable.feature]
            columns.append(column if variable.code is None else column == variable.code)
        return np.array(columns, np.float64).T

    def spelled(self, rule: Rule) -> str:
        return " and ".join(self.all[condition.variable].test(condition) for condition in rule)
