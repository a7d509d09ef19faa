"""The `oddwatch` command."""

import sys

from dataflows.core.errors import OddwatchError
from dataflows.runtime.process import prepare_process
from oddwatch.cli import app
from oddwatch.console.terminal import say


def main() -> None:
    prepare_process()
    try:
        app(prog_name="oddwatch")
    except OddwatchError as error:
        say(f"error: {error}", style="red")
        sys.exit(1)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        say(f"error: {place}{error.strerror or error}", style="red")
        sys.exit(1)


if __name__ == "__main__":
    main()
