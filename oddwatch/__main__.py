"""The `oddwatch` command."""

import atexit
import faulthandler
import gc
import os
import sys

from dataflows.errors import OddwatchError
from oddwatch.cli import app
from oddwatch.terminal import say


def main() -> None:
    # The matrices are small: more threads only take cores from other workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and Kafka batches make many objects and few cycles. At exit, none are worth finding.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # A running flow mutes descriptor 2, so our own messages get another.
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    faulthandler.enable()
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
