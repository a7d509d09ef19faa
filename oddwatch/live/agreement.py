"""Checks that the hosts of a cluster run the same flow on the same state."""

import hashlib
from collections.abc import Iterable
from importlib.metadata import version

from dataflows.core.errors import OddwatchError
from dataflows.settings import Settings
from dataflows.state.directory import CLUSTER_DIGEST
from dataflows.state.folder import write_whole

_SHARED_SECTIONS = {
    "events",
    "derived",
    "currencies",
    "features",
    "input",
    "profiles",
    "flow",
    "cluster",
}


class Agreement:
    """The lead leaves a digest of its settings in the state, and the others compare theirs."""

    def __init__(self, settings: Settings, sinks: Iterable[str]) -> None:
        self._path = settings.state.directory / CLUSTER_DIGEST
        agreed = (
            version("oddwatch"),
            [*sinks],
            settings.model_dump_json(include=_SHARED_SECTIONS),
            settings.kafka.topic,
            settings.registry.url is None,
            settings.labels.has_source,
            settings.detector.start_from and settings.detector.start_from.read_bytes(),
        )
        self._digest = hashlib.sha256(repr(agreed).encode()).hexdigest().encode()

    def publish(self) -> None:
        write_whole(self._path, self._digest)

    def check(self) -> None:
        if not self._path.exists():
            raise OddwatchError(
                f"{self._path.parent} is not the lead's state.directory; all hosts must share it"
            )
        if self._path.read_bytes() != self._digest:
            raise OddwatchError(
                "this host and the lead differ in their configuration or version of Oddwatch"
            )
