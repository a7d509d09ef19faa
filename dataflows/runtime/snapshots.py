"""Bytewax's database of snapshots, and the checksum on each state in it."""

import io
import pickle
import shutil
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from bytewax.recovery import init_db_dir

from dataflows.core.errors import DamagedStateError
from detectors.arrays import State

Sealed = bytes  # a state's checksum, and then its pickle
States = dict[tuple[str, str], State]  # by the name of the step, and the key within it

_DATABASE = "part-0.sqlite3"
_CHECKSUM = 4  # bytes
_UNFINISHED = """
    delete from snaps where snap_epoch >= (
        select iif(count(worker_frontier) = worker_count, min(worker_frontier), resume_epoch)
        from exs left join fronts using (ex_num) where ex_num = (select max(ex_num) from exs)
    )
"""
# Bytewax panics on the state of a partition that no worker lists. The source's position was one in
# format 2. Those named for workers hold nothing, and the number of workers may change.
_ORPHANED_PARTITIONS = (
    "update snaps set step_id = 'oddwatch.merge', state_key = 'all' where state_key = 'merged'",
    "delete from snaps where state_key glob 'worker-[0-9][0-9][0-9][0-9]'",
)
_LATEST = """
    select rowid, step_id, state_key, ser_change, max(snap_epoch) from snaps
    group by step_id, state_key
"""


def seal(state: State) -> Sealed:
    content = pickle.dumps(state, pickle.HIGHEST_PROTOCOL)
    return zlib.crc32(content).to_bytes(_CHECKSUM) + content


def unseal(sealed: Sealed) -> State:
    """Its checksum was verified when the state was opened."""
    state: State = pickle.loads(sealed[_CHECKSUM:])
    return state


class _BytesOnly(pickle.Unpickler):
    """Damaged data must not get to name code."""

    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError


class Snapshots:
    """The database in `folder`, for use while no flow is running."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / _DATABASE

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        address = f"{self._path.absolute().as_uri()}?mode=rw"
        try:
            with closing(sqlite3.connect(address, uri=True)) as database, database:
                yield database
        except sqlite3.DatabaseError as error:
            raise DamagedStateError(self._path, f"cannot be read ({error})") from None

    def is_blank(self) -> bool:
        """Whether nothing was ever saved, as after a first start that was cut short."""
        try:
            with self._opened() as database:
                return database.execute("select 1 from snaps").fetchone() is None
        except DamagedStateError:
            return True

    def create(self) -> None:
        shutil.rmtree(self._path.parent, ignore_errors=True)
        self._path.parent.mkdir(mode=0o700)
        init_db_dir(self._path.parent, 1)

    def prepare_to_resume(self) -> None:
        """Check the database, and remove what a crash cut short.

        Bytewax would use the same epoch again. A shard that first appeared in the lost epoch, and
        gets no event in the new one, would seem to be saved. After a second crash it would be
        ahead of the source, and drop events as duplicates.
        """
        with self._opened() as database:
            intact = database.execute("pragma integrity_check(1)").fetchone() == ("ok",)
            if not (intact and database.execute("select count(*) from parts").fetchone() == (1,)):
                raise DamagedStateError(self._path)
            for statement in (_UNFINISHED, *_ORPHANED_PARTITIONS):
                database.execute(statement)

    def latest(self) -> States:
        """What a flow would resume from."""
        with self._opened() as database:
            rows = database.execute(_LATEST).fetchall()
        states = {(step, key): self._verified(stored) for _, step, key, stored, _ in rows if stored}
        return {place: unseal(sealed) for place, sealed in states.items() if sealed}

    def _verified(self, stored: bytes) -> Sealed | None:
        try:
            sealed: Sealed | None = _BytesOnly(io.BytesIO(stored)).load()
            if sealed is None or zlib.crc32(sealed[_CHECKSUM:]) == int.from_bytes(
                sealed[:_CHECKSUM]
            ):
                return sealed
        except Exception:  # damaged bytes fail in any way at all
            pass
        raise DamagedStateError(self._path)

    def convert(self, upgrade: Callable[[States], None]) -> None:
        """Seal the states of format 2, after `upgrade` has changed them in place."""

        def unsealed(stored: bytes) -> State | None:
            state = pickle.loads(stored)
            return state if isinstance(state, dict) else None  # an earlier start may have sealed it

        self._rewrite(unsealed, upgrade)

    def edit(self, change: Callable[[States], None]) -> None:
        """Let `change` alter or delete the states, in place and in one transaction."""
        self._rewrite(lambda stored: unseal(s) if (s := self._verified(stored)) else None, change)

    def _rewrite(
        self, load: Callable[[bytes], State | None], change: Callable[[States], None]
    ) -> None:
        with self._opened() as database:
            rows = {
                (step, key): (row, stored)
                for row, step, key, stored, _ in database.execute(_LATEST)
            }
            try:
                loaded = {place: stored and load(stored) for place, (_, stored) in rows.items()}
                states = {
                    place: state for place, state in loaded.items() if isinstance(state, dict)
                }
                places = list(states)
                change(states)
            except (pickle.UnpicklingError, EOFError, LookupError, TypeError, ValueError):
                raise DamagedStateError(self._path) from None
            # Older snapshots, and the space they took, may hold values in clear.
            database.execute("pragma secure_delete = on")
            database.execute(
                f"delete from snaps where rowid not in (select rowid from ({_LATEST}))"
            )
            dropped = ((rows[place][0],) for place in places if place not in states)
            database.executemany("delete from snaps where rowid = ?", dropped)
            changes = (
                (pickle.dumps(seal(state)), rows[place][0]) for place, state in states.items()
            )
            database.executemany("update snaps set ser_change = ? where rowid = ?", changes)
            database.commit()
            database.execute("vacuum")
