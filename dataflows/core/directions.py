"""Says in which direction each feature points to fraud, and how much it weighs in the distance."""

from dataflows.core.expressions import Expression
from dataflows.core.sources import FeatureSource
from detectors.entities.habits import Signal
from detectors.entities.velocity import Velocity
from detectors.stream.features import Feature, Topic

# Features of one topic tell the same story, so they count once. The weights are set by judgement:
# money counts most, and what honest people often do counts least. See docs/method.md.
_SIZE = Topic("size", weight=1.1, averaged=True, knee=1)
_AGAINST_PAYER = Topic("amount against the payer's", weight=1.1, knee=1)
_LARGE_RUN = Topic("large amounts", weight=1.45)
_PACE = Topic("pace")
_TRAVEL = Topic("speed")
_WEAK = Topic("circumstances", weight=0.6, knee=1)
_TOPICS = {
    "AMOUNT": _SIZE,
    "BURST": _PACE,
    "DAILY_COUNT": _PACE,
    "SILENCE": _WEAK,
    "TIME_OF_DAY": _WEAK,
    "NEW_COUNTERPARTS": Topic("new counterparts"),
    "DISTINCT": Topic("distinct counterparts"),
    "DECLINES": Topic("declines", weight=0.9, knee=1),
    "NEW": _WEAK,
    "KILOMETRES": _WEAK,
    "SPEED": _TRAVEL,
}
_OF_THE_PAYER = {"AMOUNT": _AGAINST_PAYER, "LARGE_RUN": _LARGE_RUN}
_SURGING = {"BURST", "DAILY_COUNT", "DISTINCT", "DECLINES", "NEW_COUNTERPARTS"}
_COARSE = (Signal.SILENCE, Signal.TIME_OF_DAY)


def feature_of(source: FeatureSource, payer: str | None) -> Feature:
    name = source.name
    match source.kind:
        case "amount":
            return Feature(
                name, relative_resolution=0.005, topic=_SIZE, may_wander=payer is None, root=3
            )
        case "number":
            return Feature(name, may_wander=True)
        case "category_amount":
            return Feature(name, resolution=0.5, topic=_SIZE, refines=True)
        case "category":
            return Feature(name, categorical=True, resolution=1, topic=Topic(name))
        case "currency":
            return Feature(name, judged=False, groups=True, refines=True)
        case "entity" if source.signal is not None:
            topics = _TOPICS | _OF_THE_PAYER if source.field == payer else _TOPICS
            # Any other is left to the classifier: a running total would condemn the next customers.
            topic = topics.get(source.signal.name)
            resolution = 1 if any(source.signal is signal for signal in _COARSE) else 0.5
            resolution = 0.25 if source.signal is Velocity.LARGE_RUN else resolution
            return Feature(
                name,
                resolution=resolution,
                topic=topic,
                judged=topic is not None,
                refines=isinstance(source.signal, Velocity),
                surges=source.signal.name in _SURGING,
            )
        case "feature" if source.expression:
            return _configured(name, source.expression)
    return Feature(name)


def _configured(name: str, expression: Expression) -> Feature:
    """More of a count, sum or maximum is suspicious, and less age. Others have no direction."""
    function = only_function(expression)
    if expression.kind == "truth" or function == "is_new":
        return Feature(name, resolution=0.3, topic=Topic(name))
    if function in ("count", "distinct"):
        return Feature(name, resolution=0.5, topic=Topic(name), is_total=True)
    if function in ("sum", "max", "mean"):
        return Feature(
            name, relative_resolution=0.01, topic=Topic(name, knee=1), is_total=function != "mean"
        )
    if function == "age":
        return Feature(name, resolution=1, topic=Topic(name, knee=1), falling=True)
    return Feature(name, may_wander=True)


def only_function(expression: Expression) -> str | None:
    """Return the function of an expression that is one aggregate and nothing else."""
    return next(iter(expression.aggregates.values())).function if expression.is_aggregate else None
