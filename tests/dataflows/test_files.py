import csv
import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from dataflows.core.errors import OddwatchError
from dataflows.sources.files.opening import Source
from dataflows.sources.files.sample import first_records
from tests.replays import PAYMENT_FIELDS, as_messages, payments


@pytest.fixture
def table():
    table = payments(700)
    table.loc[500, "amount"] = 70_000
    return table


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.csv", lambda table, path: table.to_csv(path, index=False)),
        ("a.CSV", lambda t, path: t.to_csv(path, encoding="utf-8-sig", lineterminator="\r\n\r\n")),
        ("a.csv", lambda table, path: table.to_csv(path, index=False, quoting=csv.QUOTE_ALL)),
        ("a.jsonl", lambda table, path: table.to_json(path, orient="records", lines=True)),
        (
            "a.json",
            lambda t, path: path.write_bytes(b"\xef\xbb\xbf" + b"\n \n".join(as_messages(t))),
        ),
    ],
)
def test_every_format_gives_the_same_alerts(replay, tmp_path, table, name, write):
    write(table, tmp_path / name)
    results = replay(tmp_path / name)
    assert results.alert_for(500)
    assert results.alerts == replay(table, events=PAYMENT_FIELDS).alerts


def test_nested_fields(replay, table):
    nested = table.assign(amount=[{"net": {"value": value}} for value in table["amount"]])
    expected = replay(table).scores
    fields = PAYMENT_FIELDS | {"amount": "amount.net.value"}
    for source in (nested, as_messages(nested)):
        assert replay(source, events=fields).scores.equals(expected)
        assert replay(source).scores.equals(expected)


@pytest.mark.parametrize("configured", [True, False])
def test_bad_csv_rows_are_rejected_by_row_across_blocks(replay, tmp_path, configured):
    lines = payments(150_000).to_csv(index=False).encode().splitlines()
    bad = {
        3: b"1,2",
        4: b"4,0,\xff,1,1",
        70_000: b"1,2,3,4,5,6",
        70_001: b"x,1,1,1,x",
        149_999: b"1",
    }
    lines[1] = "0,1700000000,é,1,1".encode()  # or the file would be taken for Windows-1252
    for row, line in bad.items():
        lines[row + 1] = line
    (path := tmp_path / "bad.csv").write_bytes(b"\n".join(lines))
    results = replay(path, events=PAYMENT_FIELDS if configured else {})
    expected = dict(zip(bad, ["amount", "card", None, "amount", "time"], strict=True))
    if not configured:
        del expected[4]  # no payment is lost over a field that inference chose
    assert {r["position"]["row"]: r["field"] for r in results.rejected} == expected
    assert all(a["position"]["row"] == int(a["event_id"]) for a in results.of_kind("event"))
    assert results.summary["read"] == 150_000


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a.csv", b"id,amounts,net amount\n1,2,3\n", "did you mean 'amounts' or 'net amount'"),
        ("a.csv", b"id,sum\n1,2\n", "no column 'amount'; it has 'id', 'sum'"),
        ("a.csv", b"amount,amount\n1,2\n", r"call the first 'amount \(1\)'"),
        ("a.csv", "amount\n1\n".encode("utf-16-le"), "set input.encoding"),
        ("a.csv", b"", "is empty"),
        ("a.csv", b"\n \n", "has no header"),
        ("a.parquet", b"PAR1 and no more", "cannot be read as parquet"),
        ("a.xlsx", b"PK\3\4 and no more", "no workbook"),
        ("a.csv.gz", gzip.compress(b"amount\n1\n" * 9999)[:-20], "cannot be read to its end"),
        ("a.json", b'[{"amount": 1}, {"amount"', "cut short"),
        ("a.jsonl", b'{"sum": 1}\n', "1 of the first 1 records were rejected.*'amount' is missing"),
        ("a.jsonl", b"x" * (40 << 20), "over 16 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_files_name_the_cause(replay, tmp_path, name, content, complaint):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(OddwatchError, match=complaint):
        replay(tmp_path / name, events={"amount": "amount"})


def test_an_open_quote_says_how_much_it_swallowed(replay, tmp_path):
    (path := tmp_path / "a.csv").write_text('id,amount\n1,5\n"2,6\n3,7\n4,8\n')
    (rejection,) = replay(path, events={"amount": "amount"}).rejected
    assert rejection["reason"].endswith("over 3 lines: is a quote left open?")


def test_parquet_types_that_python_lacks(tmp_path):
    ticks = np.arange(1, 301) % 7
    columns = {
        "wait": pa.array(ticks, pa.duration("ns")),
        "clock": pa.array(ticks, pa.time64("ns")),
    }
    columns["visits"] = pa.array([[1]] * 300, pa.list_(pa.timestamp("ns")))
    pyarrow.parquet.write_table(pa.table(columns), path := tmp_path / "a.parquet")
    assert first_records(Source(path), 1) == [{"wait": 1, "clock": 1, "visits": None}]


@pytest.mark.parametrize(("form", "card"), [("csv", "'=1+1"), ("parquet", "=1+1")])
def test_alerts_as_a_table_hold_no_formula(replay, table, form, card):
    results = replay(table.assign(card="=1+1"), {"alerts_as": form}, events=PAYMENT_FIELDS)
    written = getattr(pd, f"read_{form}")(results.folder / f"alerts.{form}")
    assert written["alert_id"].tolist() == [alert["alert_id"] for alert in results.alerts]
    assert set(written["entities.card"].dropna()) == {card}
