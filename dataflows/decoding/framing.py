"""Turns messages in Schema Registry framing into JSON, which the one decoder then reads."""

from collections.abc import Callable

from dataflows.core.errors import needs_extra
from dataflows.decoding.columns import Problems
from dataflows.settings.operation import RegistrySettings

Unwrap = Callable[[list[bytes]], tuple[list[bytes], Problems]]


def unwrapper(settings: RegistrySettings) -> Unwrap:
    """Maps payloads to JSON ones. One that cannot be read comes back empty, with its reason."""
    if settings.url is None:
        return lambda payloads: (payloads, {})
    with needs_extra("registry", "registry.url"):
        from dataflows.decoding.registry import Registry
    return Registry(settings).unwrap
