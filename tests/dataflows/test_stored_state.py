"""State written by earlier releases must go on working.

Each archive is a state directory after the first 3,000 of `EVENTS`, under `SECTIONS`. Never write
one again: for a new format, add a migration and another archive.
"""

import tarfile
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from dataflows.files.opening import Source
from dataflows.files.reader import FileReader
from dataflows.flow import Job
from dataflows.layout import Layout
from dataflows.runner import run_live
from dataflows.settings import Settings
from dataflows.state.directory import open_state
from oddwatch.totals import Totals
from tests.dataflows.test_flow import Stretch
from tests.labelled import FIELDS, labelled

SECTIONS = {
    "events": FIELDS,
    "labels": {"column": "fraud", "delay": "2h"},
    "alerts": {"budget": 20},
    "costs": {"miss": 100, "investigation": 30},
}
EVENTS = labelled(3900)


def read_next_thousand(folder, table):
    settings, totals = Settings(**SECTIONS, state={"directory": folder / "state"}), Totals()
    table.to_parquet(folder / "events.parquet")
    file = FileReader(Source(folder / "events.parquet"), settings.record_fields, 50_000, "file")
    first = file.read().events
    events = first.join([first, file.read().events])
    job = Job(settings, Layout(settings, timed=True), None, {"all": lambda _: totals})
    with open_state(settings) as recovery:
        run_live(replace(job, source=lambda state: Stretch(events, job.control, state)), recovery)
    return totals


@pytest.mark.parametrize("archive", ["state-format-1.tar.xz", "state-format-2.tar.xz"])
def test_it_remembers_ids_models_and_waiting_labels(tmp_path, archive):
    with tarfile.open(Path(__file__).with_name(archive)) as stored:
        stored.extractall(tmp_path, filter="data")
    totals = read_next_thousand(tmp_path, pd.concat([EVENTS, EVENTS[:100]]))
    assert (totals.counts["scored"], totals.counts["duplicates"]) == (900, 100)
    assert totals.labels["joined"] > 900 - 120  # more than these events alone could bring
    assert totals.standings[0].proved
    assert totals.standings[0].version > 5
