"""How an Oddwatch process sets itself up."""

import atexit
import faulthandler
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.abc import MetaPathFinder

from dataflows.core.stop import StopRequest

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


def prepare_process() -> None:
    """Call before any library loads."""
    # The matrices are small: more threads only take cores from other workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and Kafka batches make many objects and few cycles. At exit, none are worth finding.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # A running flow mutes descriptor 2, so our own messages get another.
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    faulthandler.enable()


def on_stop(handler: Callable[..., object] | signal.Handlers) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, handler)


@contextmanager
def stopping_on_signals(stop: StopRequest | None) -> Iterator[None]:
    """Turn the stop signals into `stop`. Bytewax would die of them without a last snapshot."""
    before = {}
    if stop and threading.current_thread() is threading.main_thread():
        before = {number: signal.signal(number, stop.set) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _NoPandas(MetaPathFinder):
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def finish_loading() -> None:
    """Arrow and Numba import more at their first use, which the first events would wait for."""
    import numpy as np
    import pyarrow as pa

    from detectors.entities.hashing import hash_numbers

    # Arrow looks for pandas once. Loading it takes a third of a second, and the flow has no use.
    sys.meta_path.insert(0, hidden := _NoPandas())
    pa.array([])
    sys.meta_path.remove(hidden)
    hash_numbers(np.empty(0, np.int64))
