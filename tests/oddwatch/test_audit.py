import base64
import io
import itertools
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from dataflows.core.errors import OddwatchError
from dataflows.sources.files.opening import Source
from examples.meat import MONTHS, imports
from oddwatch.audit.findings import Findings
from oddwatch.audit.table import Parts, Table
from oddwatch.commands.audit import AuditRequest, audit
from tests.pages import shown
from tests.replays import gaussian, oddwatch, simulated

pytestmark = pytest.mark.slow


@pytest.fixture
def audited(tmp_path):
    names = itertools.count()

    def audited(source, **options):
        if isinstance(source, pd.DataFrame):
            source.to_csv(source := tmp_path / f"{next(names)}.csv", index=False)
        audit(AuditRequest(source, tmp_path / "out", **options))
        return json.loads((tmp_path / "out" / "audit.json").read_text())

    return audited


@pytest.mark.parametrize("name", ["hbk", "bushfire", "wood", "stars", "milk", "humus"])
def test_classic_flags_what_r_does(audited, public_data, name):
    reference = json.loads((public_data / "robust" / "reference.json").read_text())[name]
    found = audited(public_data / "robust" / f"{name}.csv", classic=True)
    ours, theirs = set(found["outliers"]), set(reference["adaptive_outliers"])
    default = set(audited(public_data / "robust" / f"{name}.csv")["outliers"])
    assert len(default & theirs) / len(default) > 0.7
    # The default lists only the worst of humus's heavy tail, and allows for milk's tied column.
    assert len(default & theirs) / len(theirs) > {"humus": 0.04, "milk": 0.5}.get(name, 0.7)
    assert len(ours & theirs) / len(ours | theirs) >= (0.98 if name == "humus" else 1)
    assert (found["rows"], found["fixed_cutoff"]) == (
        reference["n"],
        pytest.approx(reference["fixed_cutoff"]),
    )


def test_the_meat_case_over_fifty_seeds(tmp_path):
    def periods(seed, fraud):
        (path := tmp_path / "meat.csv").write_text(imports(seed, fraud))
        table = Table.read(
            Source(path), Parts(("quantity", "price"), None, "month", "meat", (), None)
        )
        timeline = Findings(table, False, None, 3).timeline
        drivers = [(row, timeline.review.drivers(row)[0]) for row in timeline.review.anomalous]
        return [(timeline.period(row), timeline.group(d), timeline.column(d)) for row, d in drivers]

    found = false = 0
    for seed in range(50):
        months = tuple(np.random.default_rng(seed).choice(MONTHS, 3, replace=False))
        found += set(periods(seed, months)[:3]) == {
            (month, "horse", "quantity") for month in months
        }
        false += bool(periods(seed, ()))
    assert (found >= 45, false <= 5) == (True, True), (found, false)


def test_the_worked_example_as_a_command(tmp_path):
    (source := tmp_path / "meat.csv").write_text(imports(1))
    done = oddwatch("audit", source, "--out", tmp_path / "out", "--time", "month", "--by", "meat")
    assert done.returncode == 0
    manual = (Path(__file__).parents[2] / "docs" / "audit.md").read_text()
    assert "\n".join(done.stderr.splitlines()[:-1]) in manual
    found = json.loads((tmp_path / "out" / "audit.json").read_text())
    assert {period["period"] for period in found["periods"]} == {"2012-10", "2012-11", "2013-01"}
    assert {(r["group"], r["period"][5:]) for r in found["recurring"]} == {("turkey", "12")}


@pytest.mark.parametrize("form", ["numbered", "shipments"])
def test_months_can_be_numbers_or_come_as_single_shipments(audited, form):
    table, wanted = pd.read_csv(io.StringIO(imports(1))), {"2012-10", "2012-11", "2013-01"}
    if form == "numbered":
        table["month"], wanted = table.index // 10 + 1, {"34", "35", "37"}
    else:
        days = [table.assign(month=table["month"] + f"-{day:02}") for day in (3, 3, 14, 26)]
        table = pd.concat(days).sample(frac=1, random_state=0)
    found = audited(table, time="month", by="meat")
    assert {period["period"] for period in found["periods"][:3]} == wanted


def test_rows_keep_their_numbers_around_unreadable_and_incomplete_ones(audited, tmp_path):
    table = gaussian(500).astype(object).assign(constant=7)
    table.loc[[10, 20, 300], "x0"] = ["n/a?", None, 40]
    found = audited(table, columns="x0, x1,constant")
    assert (found["rows"], found["rejected"], found["outliers"], found["adaptive_cutoff"]) == (
        499,
        1,
        [300],
        None,
    )
    flagged = pd.read_csv(tmp_path / "out" / "flagged.csv")
    assert flagged[["row", "mainly", "x0"]].to_numpy().tolist() == [[300, "x0", 40]]


def test_every_section_in_a_browser_with_hostile_text(audited, tmp_path, tool):
    hostile, random = "=<script>document.title='run'</script>$x^{$", np.random.default_rng(0)
    table = simulated(60_000, fraud=False).rename(columns={"amount": "<b>sum"})
    table["<b>sum"] = (table["<b>sum"] * random.lognormal(1, 1, len(table))).round(2)
    table.loc[30_000:30_029, ["merchant", "category", "card", "<b>sum"]] = [
        hostile,
        "fuel",
        "",
        1e8,
    ]
    table.loc[30_000:30_029, "card"] = [*map(str, range(29)), "4111111111111111"]
    table["category"] = table["category"].replace("fuel", hostile)
    found = audited(table, amount="<b>sum", time="time", by="category")
    assert found["amount_total"] == pytest.approx(table["<b>sum"].sum(), abs=0.005)
    assert found["periods"][0]["drivers"][0]["group"] == hostile
    assert [case["rows"] for case in found["cases"]] == [list(range(30_000, 30_030))]

    out = tmp_path / "out"
    page = shown(tool("chromium"), out / "report.html")
    assert re.findall("<h2>(.*?)<", page) == ["Findings", "Periods", "Rows", "Digits", "Cases"]
    assert not re.search("<script|<b>sum|https?:", page)
    images = [base64.b64decode(data) for data in re.findall(r'svg\+xml;base64,([^"]*)', page)]
    drawn = ["".join(ElementTree.fromstring(image).itertext()) for image in images]
    assert hostile[:20] in drawn[-1]
    flagged = (out / "flagged.csv").read_text()
    assert f"\"'{hostile}" in flagged
    assert "4111111111111111" not in "".join([page, flagged, *drawn])


@pytest.mark.parametrize(
    ("table", "options", "complaint"),
    [
        (gaussian(8), {}, "4 columns need 11 rows"),
        (gaussian(50), {"columns": "x11"}, "no column 'x11'; did you mean 'x1'"),
        (gaussian(50), {"columns": "x1", "by": "x1"}, "two different parts"),
        (
            gaussian(50).assign(x1="text"),
            {"columns": "x1"},
            "most rows are unreadable: 'x1' is not a number",
        ),
        (gaussian(50).assign(x1=None), {"columns": "x0,x1"}, "leave 'x1' out"),
    ],
)
def test_what_cannot_be_audited_is_named(audited, table, options, complaint):
    with pytest.raises(OddwatchError, match=complaint):
        audited(table, **options)


@pytest.mark.parametrize("classic", [False, True])
def test_ties_constants_and_one_column_are_no_trouble(audited, classic):
    table = gaussian(300).assign(
        x1=0, x2=lambda t: 2 * t["x0"], x3=np.arange(300) % 2, day="2024-01-01"
    )
    table.loc[5, "x0"] = 1e9
    for columns in ("x0", "x0,x1,x2,x3"):
        found = audited(table, columns=columns, classic=classic, time="day")
        assert (found["periods"], classic or 5 in found["outliers"]) == ([], True)


def shop_days(days=60):
    random, n = np.random.default_rng(0), days * 150
    seconds = pd.to_timedelta(np.sort(random.integers(days * 86_400, size=n)), "s")
    columns = {"shop": random.choice(["a", "b", ""], n), "amount": random.lognormal(4, 0.7, n)}
    return pd.DataFrame({"time": pd.Timestamp("2024-01-01") + seconds, **columns}).round(
        {"amount": 2}
    )


def test_empty_days_count_but_not_sundays_blanks_or_a_stray_date(audited, capsys):
    table = shop_days()
    day = table["time"].dt.day_of_year
    table = table[(day % 7 > 0) & ~day.between(37, 39) & ~((table["shop"] != "b") & (day == 50))]
    table.loc[0, "time"] = pd.Timestamp("2023-06-01")
    found = audited(table, amount="amount", time="time", by="shop")
    assert [(s["value"], s["first"], s["last"]) for s in found["silences"]] == [
        (None, "2024-02-06", "2024-02-08"),
        ("a", "2024-02-19", "2024-02-19"),
    ]
    assert [p["period"][5:] for p in found["periods"]] == ["02-06", "02-07", "02-08", "02-19"]
    assert "no rows in the 3 days from 2024-02-06 to 2024-02-08" in capsys.readouterr().err
    assert {entry["value"] for entry in found["benford"]} == {None, "a", "b"}


def test_currencies_are_neither_compared_nor_added(audited, tmp_path):
    table = shop_days(20).assign(currency="USD")
    table.loc[::3, "currency"] = "JPY"
    table.loc[::3, "amount"] *= 150
    table.loc[[100, 1000, 2000], "amount"] = 9000
    table.loc[5, ["currency", "amount"]] = ["IDR", 1e7]
    (config := tmp_path / "config.toml").write_text('[events]\ncurrency = "currency"')
    found = audited(table, amount="amount", time="time", config=config)
    assert (found["outliers"], found["amount_total"]) == ([100, 1000, 2000], None)
    sums = table.groupby("currency")["amount"].sum().to_dict()
    assert found["amount_by_currency"] == pytest.approx(sums)
    assert {period["drivers"][0]["column"] for period in found["periods"]} == {"amount in USD"}
