"""`oddwatch accept`: tells the running detector that a change in the traffic is genuine."""

from pathlib import Path

from dataflows.core.errors import OddwatchError
from dataflows.settings import load_settings
from dataflows.state.acceptance import request_acceptance
from dataflows.state.directory import is_in_use
from oddwatch.console.terminal import say


def accept(config: Path | None) -> None:
    directory = load_settings(config).state.directory
    if not is_in_use(directory):
        raise OddwatchError(
            f"no Oddwatch is running with the state in {directory}; pass the --config of `run`"
        )
    request_acceptance(directory)
    say(
        "Asked the detector to take the traffic it is holding as normal. A drift alert confirms it."
    )
