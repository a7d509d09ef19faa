"""Turns messages in Schema Registry framing into JSON for the JSON decoder."""

from collections.abc import Callable

from dataflows.core.errors import needs_extra
from dataflows.decoding.columns import Problems
from dataflows.settings.operation import RegistrySettings

Unwrap = Callable[[list[bytes]], tuple[list[bytes], Problems]]


def unwrapper(settings: RegistrySettings) -> Unwrap:
    """Make a function from payloads to JSON. An unreadable one becomes empty, with a reason."""
    if settings.url is None:
        return lambda payloads: (payloads, {})
    with needs_extra("registry", "registry.url"):
        from dataflows.decoding.registry import Registry
    return Registry(settings).unwrap
