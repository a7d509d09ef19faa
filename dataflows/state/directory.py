"""Creates, checks and locks the directory in which a live run keeps its state."""

import fcntl
import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dataflows.core.errors import DamagedStateError, OddwatchError
from dataflows.runtime.snapshots import Snapshots
from dataflows.settings import Settings
from dataflows.state.array_store import files_of
from dataflows.state.changes import adapt, basis_of, described, settings_of
from dataflows.state.folder import write_whole
from dataflows.state.migration import from_format_2, from_format_3

FORMAT = 4
SNAPSHOTS, ARRAYS, PENDING, OUTBOX = FOLDERS = "snapshots", "arrays", "pending", "outbox"
_MANIFEST, _START, _LOCK, CLUSTER_DIGEST = "manifest.json", "start.json", "lock", "cluster.sha256"
_OLDEST_FORMAT = 2
_RESERVE = 32 << 20  # bytes
_log = logging.getLogger("oddwatch")


class _Stored(NamedTuple):
    """What a manifest says."""

    format: int
    settings: Settings  # as far as the state depends on them

    def changes_for(self, settings: Settings) -> list[str]:
        schema = self.settings.feature_schema(timed=True)
        rows = range(len(schema.meanings)) if self.format == FORMAT else schema.first_release
        return described(self.settings, settings, {schema.meanings[row] for row in rows})


def preview(settings: Settings) -> list[str]:
    """Say what `open_state` would do, without touching the state, which may be in use."""
    directory = settings.state.directory
    if (stored := _stored(directory, settings)) is None:
        return [f"There is no state in {directory} yet."]
    lines = [f"{line}." for line in stored.changes_for(settings)]
    if stored.format != FORMAT:
        lines.insert(0, f"The state will be converted to format {FORMAT}.")
    return lines or [f"All of the state in {directory} is kept."]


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
    if (stored := _stored(directory, settings)) is None:
        if not snapshots.is_blank() or any((directory / ARRAYS).glob("*")):
            raise DamagedStateError(manifest, "is missing")
        snapshots.create()
    snapshots.prepare_to_resume()
    if stored and stored.format == 2:
        snapshots.convert(partial(from_format_2, stored.settings))
    if stored and stored.format < FORMAT:
        snapshots.edit(partial(from_format_3, stored.settings))
    if stored and (changes := stored.changes_for(settings)):
        _log.warning("The state is being adapted to the configuration:\n  %s", "\n  ".join(changes))
        snapshots.edit(partial(adapt, stored.settings, settings))
    if stored is None or stored.format != FORMAT or changes:
        for path in _files(directory):
            path.chmod(0o600)
        write_whole(manifest, _json({"format": FORMAT, "settings": basis_of(settings)}))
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


def _stored(directory: Path, settings: Settings) -> _Stored | None:
    """Read the manifest, if there is one, and raise unless `settings` can go on from that state."""
    if not (manifest := directory / _MANIFEST).exists():
        return None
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
    if found == 2:  # it did not record the derived fields that others are derived through
        built_with["derived"] = settings.derived | built_with.get("derived", {})
    try:
        earlier = settings_of(built_with, settings)
        earlier.feature_schema(timed=True)
    except (ValueError, TypeError, OddwatchError):
        raise DamagedStateError(manifest) from None
    if earlier.kafka.topic != settings.kafka.topic:
        raise OddwatchError(
            f"the state in {directory} was built with kafka.topic = "
            f"{json.dumps(earlier.kafka.topic)}. Set that again, or choose another "
            "state.directory to start afresh"
        )
    return _Stored(found, earlier)
