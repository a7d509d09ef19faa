"""The directory in which a live run keeps its state."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bytewax.recovery import RecoveryConfig, init_db_dir

from dataflows.errors import OddwatchError
from dataflows.settings import Settings

FORMAT = 1
_MANIFEST = "manifest.json"


def _binding(settings: Settings) -> dict[str, Any]:
    """The settings that give the stored state its meaning."""
    events = settings.events.model_dump(mode="json")
    return {
        "kafka.topic": settings.kafka.topic,
        "detector.cutoff": settings.detector.cutoff,
        **{f"events.{key}": value for key, value in events.items()},
    }


@contextmanager
def open_state(settings: Settings) -> Iterator[RecoveryConfig]:
    """Create or check the state directory, and keep other processes out of it."""
    directory = settings.state.directory
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (directory / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OddwatchError(f"another Oddwatch is using the state in {directory}") from None
        manifest, snapshots = directory / _MANIFEST, directory / "snapshots"
        if manifest.exists():
            _check(manifest, settings)
        else:
            snapshots.mkdir(mode=0o700, exist_ok=True)
            init_db_dir(snapshots, 1)
            _write_whole(manifest, {"format": FORMAT, "settings": _binding(settings)})
        yield RecoveryConfig(snapshots)


def first_start(settings: Settings, offsets: dict[int, int]) -> dict[int, int]:
    """Remember where "latest" first was, or a crash before any snapshot would skip events."""
    path = settings.state.directory / "start.json"
    if not path.exists():
        _write_whole(path, offsets)
    return {int(partition): offset for partition, offset in json.loads(path.read_text()).items()}


def _write_whole(path: Path, content: object) -> None:
    draft = path.with_suffix(".new")
    draft.write_text(json.dumps(content, indent=2))
    draft.replace(path)


def _check(manifest: Path, settings: Settings) -> None:
    stored = json.loads(manifest.read_text())
    if stored["format"] > FORMAT:
        raise OddwatchError(f"the state in {manifest.parent} was written by a newer Oddwatch")
    for key, value in _binding(settings).items():
        if stored["settings"][key] != value:
            raise OddwatchError(
                f"the state in {manifest.parent} was built with {key} = "
                f"{json.dumps(stored['settings'][key])}. Set that again, or choose another "
                "state.directory to start afresh"
            )
