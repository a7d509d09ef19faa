"""Creates, checks and locks the directory in which a live run keeps its state."""

import fcntl
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from dataflows.core.errors import DamagedStateError, OddwatchError
from dataflows.runtime.snapshots import Snapshots
from dataflows.settings import Settings
from dataflows.state.array_store import files_of
from dataflows.state.folder import write_whole
from dataflows.state.migration import from_format_2

FORMAT = 3
SNAPSHOTS, ARRAYS, PENDING, OUTBOX = FOLDERS = "snapshots", "arrays", "pending", "outbox"
_MANIFEST, _START, _LOCK, CLUSTER_DIGEST = "manifest.json", "start.json", "lock", "cluster.sha256"
_OLDEST_FORMAT = 2
_RESERVE = 32 << 20  # bytes


def _binding_settings(settings: Settings, state_format: int = FORMAT) -> dict[str, Any]:
    """Return the settings that cannot change without invalidating the stored state."""
    events, derived = settings.events.model_dump(mode="json"), settings.record_fields.derived
    names = [*derived]
    if state_format > 2:  # format 2 did not record the fields that those are derived through
        names += (name for expression in derived.values() for name in expression.definitions_used)
    return {
        "kafka.topic": settings.kafka.topic,
        "detector.cutoff": settings.detector.cutoff,
        "derived": {name: settings.derived[name] for name in names},
        **{f"events.{key}": value for key, value in events.items()},
    }


@contextmanager
def open_state(settings: Settings) -> Iterator[None]:
    """Create, check or upgrade the state directory, and keep other processes out of it."""
    directory = settings.state.directory
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (directory / _LOCK).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OddwatchError(
                f"another Oddwatch is using the state in {directory}. Stop it, or choose "
                "another state.directory"
            ) from None
        require_room(directory)
        _prepare(directory, settings)
        yield


def _prepare(directory: Path, settings: Settings) -> None:
    manifest, snapshots = directory / _MANIFEST, Snapshots(directory / SNAPSHOTS)
    # The manifest is written last, so a start that was cut short before it begins again.
    found = _checked_format(manifest, settings) if manifest.exists() else None
    if found is None:
        if not snapshots.is_blank() or any((directory / ARRAYS).glob("*")):
            raise DamagedStateError(manifest, "is missing")
        snapshots.create()
    snapshots.prepare_to_resume()
    if found == 2:
        snapshots.convert(partial(from_format_2, settings))
    if found != FORMAT:
        for path in _files(directory):
            path.chmod(0o600)
        write_whole(manifest, _json({"format": FORMAT, "settings": _binding_settings(settings)}))
    (directory / ARRAYS).mkdir(mode=0o700, exist_ok=True)
    needed = files_of(list(snapshots.latest().values()))
    for path in (directory / ARRAYS).iterdir():
        if path.name not in needed:
            path.unlink()


def is_in_use(directory: Path) -> bool:
    """Return whether a run has the state open."""
    try:
        with (directory / _LOCK).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def require_room(directory: Path) -> None:
    """Raise before the disk is full, which Bytewax would answer with a Rust panic."""
    database = sum(path.stat().st_size for path in (directory / SNAPSHOTS).glob("*.sqlite3"))
    if (free := shutil.disk_usage(directory).free) < _RESERVE + database:
        raise OddwatchError(
            f"the disk of {directory} is full ({free >> 20} MB left). Make room and start again; "
            "nothing is lost"
        )


def state_bytes(directory: Path) -> int:
    total = 0
    for path in _files(directory):
        with suppress(FileNotFoundError):  # another worker has just retired it
            total += path.stat().st_size
    return total


def first_start(directory: Path, offsets: dict[int, int]) -> dict[int, int]:
    """Record where "latest" first was, so that a crash before any snapshot skips nothing."""
    path = directory / _START
    if not path.exists():
        write_whole(path, _json(offsets))
    try:
        return {int(partition): int(at) for partition, at in json.loads(path.read_bytes()).items()}
    except (ValueError, TypeError, AttributeError):
        raise DamagedStateError(path) from None


def _files(directory: Path) -> list[Path]:
    """List Oddwatch's own files, since the directory may hold others."""
    patterns = _MANIFEST, _START, _LOCK, *(f"{folder}/*" for folder in FOLDERS)
    return [path for pattern in patterns for path in directory.glob(pattern)]


def _json(content: object) -> bytes:
    return json.dumps(content, indent=2).encode()


def _checked_format(manifest: Path, settings: Settings) -> int:
    try:
        stored = json.loads(manifest.read_bytes())
        found, built_with = int(stored["format"]), dict(stored["settings"])
    except (ValueError, TypeError, LookupError):
        raise DamagedStateError(manifest) from None
    if found > FORMAT:
        raise OddwatchError(
            f"the state in {manifest.parent} was written by a newer Oddwatch. Install that one, "
            "or restore a backup from before the upgrade"
        )
    if found < _OLDEST_FORMAT:
        raise DamagedStateError(manifest, f"names the unknown format {found}")
    for key, value in _binding_settings(settings, found).items():
        if (built := built_with.get(key, {})) != value:
            raise OddwatchError(
                f"the state in {manifest.parent} was built with {key} = "
                f"{json.dumps(built)}. Set that again, or choose another "
                "state.directory to start afresh"
            )
    return found
