"""A damaged state is refused at the start, in one line that names the file and the remedy."""

import random
import shutil
import sqlite3
from contextlib import closing

import pytest
from bytewax.recovery import init_db_dir

from dataflows.core.errors import OddwatchError
from dataflows.settings import Settings
from dataflows.state.directory import open_state
from tests.dataflows.test_stored_state import SECTIONS, read_next_thousand
from tests.labelled import labelled

TABLE = labelled(5000)
SECTIONS = SECTIONS | {"alerts": {"rate": 0.02}}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    for _ in range(3):
        read_next_thousand(folder, TABLE, SECTIONS)
    return folder


def overwrite(path, chance):
    content = bytearray(path.read_bytes())
    start = chance.randrange(len(content) - 8)
    content[start : start + 8] = bytes(255 - byte for byte in content[start : start + 8])
    path.write_bytes(content)


def truncate(path, chance):
    path.write_bytes(path.read_bytes()[: chance.randrange(path.stat().st_size - 1)])


@pytest.mark.parametrize("damage", [overwrite, truncate, lambda path, _: path.unlink()])
def test_damage_is_refused_or_changes_nothing(saved, tmp_path, damage):
    expected = read_next_thousand(shutil.copytree(saved, tmp_path / "whole"), TABLE, SECTIONS)
    with open_state(Settings(**SECTIONS, state={"directory": saved / "state"})):
        files = sorted(p for p in (saved / "state").rglob("*.*") if p.stat().st_size > 8)
    by_kind, chance, refused = {}, random.Random(0), 0
    for path in files:
        by_kind.setdefault(path.suffix, []).append(path.relative_to(saved))
    assert by_kind.keys() >= {".json", ".sqlite3", ".npy", ".rows"}
    for trial, paths in enumerate([*by_kind.values()] * 3):
        folder = shutil.copytree(saved, tmp_path / str(trial))
        damage(path := folder / chance.choice(paths), chance)
        try:
            outcome = read_next_thousand(folder, TABLE, SECTIONS).alerts
        except OddwatchError as error:
            outcome, refused = str(error), refused + 1
        if outcome != expected.alerts:
            assert path.name in outcome
            assert "Restore the whole state directory" in outcome
            assert "\n" not in outcome
    assert refused >= 9


@pytest.mark.parametrize("database", ["empty", "without its partition", "whole"])
def test_a_first_start_that_was_cut_short_begins_again(tmp_path, database):
    (folder := tmp_path / "state" / "snapshots").mkdir(parents=True)
    if database == "empty":
        (folder / "part-0.sqlite3").touch()
    else:
        init_db_dir(folder, 1)
    if database == "without its partition":
        with closing(sqlite3.connect(folder / "part-0.sqlite3")) as link, link:
            link.execute("delete from parts")
    assert read_next_thousand(tmp_path, TABLE, SECTIONS).counts["read"] == 1000
