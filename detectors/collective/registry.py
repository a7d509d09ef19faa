"""The collective detectors of a stream, each by the kind of alert that it raises."""

from detectors.collective.digit_watch import DigitWatch
from detectors.collective.extremes import ExtremesWatch
from detectors.collective.totals_watch import TotalsWatch
from detectors.collective.watcher import Watcher

WATCHERS: dict[str, type[Watcher]] = {
    "digits": DigitWatch,
    "totals": TotalsWatch,
    "extremes": ExtremesWatch,
}
