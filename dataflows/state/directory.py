"""The directory in which a live run keeps its state."""

import fcntl
import json
import re
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from bytewax.recovery import RecoveryConfig, init_db_dir

from dataflows.errors import OddwatchError
from dataflows.settings import Settings
from dataflows.state.folder import write_whole

FORMAT = 2
SNAPSHOTS, ARRAYS, PENDING, OUTBOX = FOLDERS = "snapshots", "arrays", "pending", "outbox"
_MANIFEST, _START, _LOCK, TERMS = "manifest.json", "start.json", "lock", "cluster.sha256"
_RESERVE = 32 << 20  # bytes
_UNFINISHED = """
    delete from snaps where snap_epoch >= (
        select iif(count(worker_frontier) = worker_count, min(worker_frontier), resume_epoch)
        from exs left join fronts using (ex_num) where ex_num = (select max(ex_num) from exs)
    )
"""
_LATEST = "select ser_change, max(snap_epoch) from snaps group by step_id, state_key"


def _binding(settings: Settings) -> dict[str, Any]:
    """The settings that give the stored state its meaning."""
    events = settings.events.model_dump(mode="json")
    return {
        "kafka.topic": settings.kafka.topic,
        "detector.cutoff": settings.detector.cutoff,
        "derived": {name: settings.derived[name] for name in settings.record_fields.derived},
        **{f"events.{key}": value for key, value in events.items()},
    }


@contextmanager
def open_state(settings: Settings) -> Iterator[RecoveryConfig]:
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
        manifest, snapshots = directory / _MANIFEST, directory / SNAPSHOTS
        found = _checked_format(manifest, settings) if manifest.exists() else None
        if found is None:
            snapshots.mkdir(mode=0o700, exist_ok=True)
            init_db_dir(snapshots, 1)
        if found == 1 and (directory / "lessons").exists():
            (directory / "lessons").rename(directory / ARRAYS)
        if found != FORMAT:
            for path in _files(directory):
                path.chmod(0o600)
            write_whole(manifest, _json({"format": FORMAT, "settings": _binding(settings)}))
        (directory / ARRAYS).mkdir(mode=0o700, exist_ok=True)
        _drop_unfinished_snapshot(directory)
        yield RecoveryConfig(snapshots)


def _drop_unfinished_snapshot(directory: Path) -> None:
    """Bytewax leaves what a crash cut short, and uses the same epoch again.

    A shard that first appeared in the lost epoch, and gets no event in the new one, would seem to
    be saved. After a second crash it would be ahead of the source, and drop events as duplicates.
    """
    path = directory / SNAPSHOTS / "part-0.sqlite3"
    try:
        with (
            closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)) as database,
            database,
        ):
            database.execute(_UNFINISHED)
            resumed = b"".join(state or b"" for state, _ in database.execute(_LATEST))
    except sqlite3.DatabaseError as error:
        raise OddwatchError(
            f"cannot use {path}: {error}. Restore the state from a backup"
        ) from None
    named = set(re.findall(rb"[0-9a-f]{32}(?=\.)", resumed))
    for array in (directory / ARRAYS).iterdir():
        if array.stem.encode() not in named:
            array.unlink()


def require_room(directory: Path) -> None:
    """Stop in good time: Bytewax would answer a full disk with a Rust panic."""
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


def first_start(settings: Settings, offsets: dict[int, int]) -> dict[int, int]:
    """Remember where "latest" first was, or a crash before any snapshot would skip events."""
    path = settings.state.directory / _START
    if not path.exists():
        write_whole(path, _json(offsets))
    return {int(partition): offset for partition, offset in json.loads(path.read_text()).items()}


def _files(directory: Path) -> list[Path]:
    """Ours alone, since the directory may hold others."""
    patterns = _MANIFEST, _START, _LOCK, *(f"{folder}/*" for folder in FOLDERS)
    return [path for pattern in patterns for path in directory.glob(pattern)]


def _json(content: object) -> bytes:
    return json.dumps(content, indent=2).encode()


def _checked_format(manifest: Path, settings: Settings) -> int:
    try:
        stored = json.loads(manifest.read_text())
    except ValueError:
        raise OddwatchError(f"{manifest} is damaged; restore the state from a backup") from None
    if stored["format"] > FORMAT:
        raise OddwatchError(
            f"the state in {manifest.parent} was written by a newer Oddwatch. Install that one, "
            "or restore a backup from before the upgrade"
        )
    for key, value in _binding(settings).items():
        if (built := stored["settings"].get(key, {})) != value:
            raise OddwatchError(
                f"the state in {manifest.parent} was built with {key} = "
                f"{json.dumps(built)}. Set that again, or choose another "
                "state.directory to start afresh"
            )
    return int(stored["format"])
