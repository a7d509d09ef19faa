"""Files as banks, councils and spreadsheets write them give the same result as a clean one."""

import gzip
import io
import json
import resource
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dataflows.core.errors import OddwatchError
from dataflows.core.values import InvalidValueError, iso_time, number_of, time_of
from oddwatch.commands.audit import AuditRequest, audit
from tests.replays import (
    PAYMENT_FIELDS,
    Replayer,
    as_messages,
    oddwatch,
    payments,
    without_position,
)

TABLE = payments(400)
TABLE["time"] = pd.Timestamp("2017-03-01") + pd.to_timedelta(TABLE.index // 10, "D")
TABLE["card"] = "Zoë " + TABLE["card"].astype(str) + " €"
TABLE.loc[[5, 300], "amount"] = [-1248.33, 32_013.53]
TEXTS = TABLE.assign(time=TABLE["time"].dt.strftime("%Y-%m-%d"))
CSV = TEXTS.to_csv(index=False)
HEADER, BODY = CSV.split("\n", 1)
SUM = f"{TABLE['amount'].sum():.2f}"
EUROPEAN = str.maketrans(",.", ".,")


def written(sep=",", **columns):
    return TEXTS.assign(**columns).to_csv(index=False, sep=sep)


def amounts(spell, sep=","):
    return written(sep, amount=TABLE["amount"].map(spell))


def dates(form):
    return written(time=TABLE["time"].dt.strftime(form))


def workbook():
    with pd.ExcelWriter(file := io.BytesIO(), engine="xlsxwriter") as book:
        pd.DataFrame({"About": ["Spending"]}).to_excel(book, sheet_name="Cover")
        TABLE.to_excel(book, sheet_name="March", index=False, startrow=3, startcol=1)
        book.sheets["March"].write(0, 1, "Card spending")
        book.sheets["March"].write_row(405, 1, ["Total", "", "", "", float(SUM)])
    return file.getvalue()


def with_subtotals(label):
    parts = [TEXTS[start : start + 50] for start in range(0, 400, 50)]
    totals = (f"{label},,,,{part['amount'].sum():.2f}\n" for part in parts)
    body = map(str.__add__, (part.to_csv(index=False, header=False) for part in parts), totals)
    opening, closing = ",2017-03-01,,Opening balance,500.00\n", f",,,,{SUM}\nPage 1 of 1\n"
    return f"{HEADER}\n{opening}{''.join(body)}{closing}"


CALENDAR = {part: getattr(TABLE["time"].dt, part) for part in ("year", "month", "day")}
SECONDS = TABLE["time"].astype("datetime64[s]").astype(int)
FORMS = {
    "semicolons": written(";"),
    "tabs in UTF-16": written("\t").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + CSV).encode("utf-16-be"),
    "a mark and CRLF": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": CSV.replace("\n", "\r"),
    "Windows-1252": CSV.encode("cp1252"),
    "gzip": gzip.compress(CSV.encode()),
    "zstd": pa.compress(b"\n".join(as_messages(TEXTS)), "zstd", asbytes=True),
    "JSON array": json.dumps(TEXTS.to_dict("records"), indent=2),
    "JSON Lines in UTF-16": b"\r\n".join(as_messages(TEXTS)).decode().encode("utf-16"),
    "JSON Lines with CR": b"\r".join(as_messages(TEXTS)),
    "Parquet in gzip": gzip.compress(TABLE.to_parquet()),
    "xlsx": workbook(),
    "titles": f'"Spending, March"\n\nAccount:,12345\n,,,,\nFrom,2017-03-01,to,2017-04-09,\n{CSV}',
    "sep line": "sep=;\n" + written(";"),
    "empty rows": CSV.replace("\n7,", "\n,,,,\n \n\n7,") + ",,,,\n" * 500,
    "total": f"{CSV},,,,\nTotal,,,,{SUM}\n,,,,\n",
    "short total": f"{CSV}Grand total:,{SUM}\n",
    "nameless total": f"{CSV},,,,{SUM}\n",
    "subtotals": with_subtotals("Subtotal"),
    "nameless subtotals": with_subtotals(""),
    "short rows": f"{HEADER},note,ref\n{BODY}",
    "some short rows": f"{HEADER},note\n" + BODY.replace("\n1", ",\n1"),
    "debits and credits": amounts(lambda a: f"{abs(a):.2f} {'Cr' if a < 0 else 'Dr'}"),
    "date and clock": written(clock_time="12:00 AM").replace("clock_time", "Local Time"),
    "year, month and day": TEXTS.drop(columns="time").assign(**CALENDAR).to_csv(index=False),
    "padded names": HEADER.replace(",", " ,\xa0") + "\n" + BODY,
    "a repeated column": TEXTS[[*TEXTS, "amount"]].to_csv(index=False),
    "delimiters at the ends": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "pounds": amounts(lambda a: f"{'-' * (a < 0)}£{abs(a):,.2f}"),
    "euros": amounts(lambda a: f"{a:,.2f} €".translate(EUROPEAN), ";"),
    "brackets": amounts(lambda a: f"({-a:,.2f})" if a < 0 else f"{a:,.2f}"),
    "a minus behind": amounts(lambda a: f"{abs(a):.2f}{'-' * (a < 0)}"),
    **{
        form: dates(form)
        for form in (
            "%d-%b-%y",
            "%m/%d/%y",
            "%d/%m/%Y",
            "%Y%m%d",
            "%d.%m.%Y %H:%M",
            "%B %d, %Y",
            "%A, %d %B %Y",
            "%Y-%m-%dT02:00+02:00",
        )
    },
    **{f"epoch × {factor}": written(time=SECONDS * factor) for factor in (1, 1000, 10**6)},
    "newest first": TEXTS[::-1].to_csv(index=False),
    "no order": TEXTS.sample(frac=1, random_state=0).to_csv(index=False),
}


def saved(folder, content, name="export"):
    (path := folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    results = Replayer(tmp_path_factory.mktemp("clean"))(TABLE, events=PAYMENT_FIELDS)
    assert results.alert_for(300)["entities"]["card"].startswith("Zoë")
    return results


@pytest.mark.parametrize("form", FORMS)
def test_with_the_fields_inferred(replay, tmp_path, clean, form, capsys):
    results = replay(saved(tmp_path, FORMS[form]))
    assert (results.summary["read"], results.rejected) == (400, [])
    assert without_position(results.alerts) == without_position(clean.alerts)
    assert results.scores.equals(clean.scores)
    assert ("Left out a total row" in capsys.readouterr().err) == (
        "total" in form or form == "xlsx"
    )


@pytest.mark.parametrize("form", ["euros", "brackets", "a minus behind", "nameless total", "xlsx"])
def test_an_audit_adds_up_the_same(tmp_path, form):
    audit(AuditRequest(saved(tmp_path, FORMS[form]), tmp_path, amount="Amount"))
    found = json.loads((tmp_path / "audit.json").read_text())
    assert (found["rows"], found["amount_total"]) == (400, float(SUM))


@pytest.mark.parametrize(
    "content", [CSV, b"\n".join(as_messages(TEXTS)), TABLE.to_parquet()], ids=range(3)
)
def test_names_in_another_letter_case(replay, tmp_path, clean, content):
    events = {"id": "ID", "time": "Time", "amount": "AMOUNT", "entities": ["Card", "Merchant"]}
    assert replay(saved(tmp_path, content), events=events).scores.equals(clean.scores)


@pytest.mark.parametrize("names", ["day-{}.csv", "{:02}-reversed.csv.gz"])
def test_a_folder_of_daily_files_each_with_its_own_columns_and_total(
    replay, tmp_path, clean, names
):
    (folder := tmp_path / "days").mkdir()
    for day in range(40):
        part = TABLE[10 * day : 10 * day + 10][[*TABLE][:: 1 if day % 2 else -1]]
        text = part.to_csv(index=False, date_format="%d/%m/%Y") + "Total,1\n"
        saved(folder, text, names.format(99 - day if "reversed" in names else day))
    for stray in (".hidden.csv", "~$lock.xlsx", "notes.pdf"):
        saved(folder, "not data", stray)
    assert replay(folder).scores.equals(clean.scores)


def test_a_bad_amount_does_not_hide_the_subtotals(tmp_path):
    text = FORMS["nameless subtotals"].replace("-1248.33", "#REF!")
    audit(AuditRequest(saved(tmp_path, text), tmp_path, amount="amount"))
    found = json.loads((tmp_path / "audit.json").read_text())
    assert found["amount_total"] == pytest.approx(float(SUM) + 1248.33)


def test_a_table_without_a_header(replay, tmp_path, clean, capsys):
    events = {"id": "column 1", "time": "column 2", "amount": "column 5"}
    results = replay(saved(tmp_path, BODY), events=events | {"entities": ["column 3", "column 4"]})
    assert results.scores.equals(clean.scores)
    assert "has no header" in capsys.readouterr().err
    years = "region,2023,2024\n" + "north,15,16\n" * 9
    assert replay(saved(tmp_path, years), events={"amount": "2024"}).summary["read"] == 9


@pytest.mark.parametrize("form", ["csv", "json"])
def test_a_time_from_a_date_and_a_clock(replay, tmp_path, form):
    table = pd.DataFrame({"Date": "13/03/2024", "Time": ["9:05 AM", "1:30 PM"], "amount": [1, 9]})
    source = saved(tmp_path, table.to_csv(index=False)) if form == "csv" else as_messages(table)
    (alert,) = replay(source, rules={"big": "amount > 5"}).alerts
    assert alert["time"] == "2024-03-13T13:30:00Z"


def test_a_last_row_that_is_cut_off_is_rejected(replay, tmp_path):
    text = "amount,card\n" + "125.50,a\n" * 9 + "12"
    assert [r["position"] for r in replay(saved(tmp_path, text)).rejected] == [{"row": 9}]


def test_a_payee_called_total_and_a_bad_extra_value_lose_no_payment(replay, tmp_path):
    rows = [f"2024-03-01,Shop,fuel,{n * 7 % 9}.5,{n}.25" for n in range(30)]
    rows[5:7] = "2024-03-01,Total,,1.5,60.00", "2024-03-01,Shop,fuel,*****,5.00"
    rows[9] = "2024-03-01,New Balance,,1.5,80.00"
    results = replay(saved(tmp_path, "\n".join(["date,payee,kind,litres,amount", *rows])))
    assert (results.summary["read"], results.rejected) == (30, [])


def test_standard_input(tmp_path, clean):
    assert oddwatch("replay", "-", "--out", tmp_path, input=FORMS["euros"]).returncode == 0
    assert (tmp_path / "alerts.jsonl").read_text() == (clean.folder / "alerts.jsonl").read_text()


def test_disorder_found_late_starts_over_and_keeps_earlier_results(replay, tmp_path):
    table = payments(30_000).drop(columns="id")
    expected = replay(table, flow={"batch_size": 5000})
    halves = pd.concat([table[15_000:], table[:15_000]])
    results = replay(halves, flow={"batch_size": 5000})
    assert results.scores.drop(columns="id").equals(expected.scores.drop(columns="id"))
    assert not [*results.folder.glob("earlier*")]
    assert replay(halves, input={"order": "file"}).summary["late"] > 900


def test_a_last_row_that_only_looks_like_a_total_stays(replay, tmp_path):
    text = "merchant,amount\n" + "".join(f"Shop,{n * 7 % 50}\n" for n in range(50)) + "Total,60\n"
    assert replay(saved(tmp_path, text)).summary["read"] == 51
    assert replay(saved(tmp_path, text.replace("Total,60", "Total,1225"))).summary["read"] == 50


@pytest.mark.parametrize(
    ("text", "complaint", "settled"),
    [
        (dates("%d/%m/%Y").split("\n120,")[0], "column 'time' .* input.dates", {"dates": "dmy"}),
        (
            amounts(lambda a: f"{round(a) + 1000:,}").replace("32,", "3,").replace("33,", "3,"),
            "column 'amount' .* input.decimal",
            {"decimal": "."},
        ),
        (
            amounts(lambda a: f"1.{abs(round(a)) % 1000:03}", ";"),
            "column 'amount' .* input.decimal",
            {"decimal": ","},
        ),
        ("amount;payee\n" + "100;x\n" * 600 + "3.000;x\n", "input.decimal", {"decimal": ","}),
    ],
    ids=range(4),
)
def test_what_reads_two_ways_stops_and_names_the_setting(
    replay, tmp_path, text, complaint, settled
):
    with pytest.raises(OddwatchError, match=complaint):
        replay(saved(tmp_path, text))
    assert replay(saved(tmp_path, text), input=settled).rejected == []


def test_a_spreadsheets_day_numbers_are_not_taken_for_seconds(replay, tmp_path):
    text = "date,amount\n" + "".join(f"{45352 + n / 24:.6f},{n % 7}.5\n" for n in range(3000))
    with pytest.raises(OddwatchError, match='"spreadsheet" or "epoch"'):
        replay(saved(tmp_path, text))
    for dates, day in (("spreadsheet", "2024-03-"), ("epoch", "1970-01-01")):
        assert (
            replay(saved(tmp_path, text), input={"dates": dates})
            .windows[0]["start"]
            .startswith(day)
        )
    assert iso_time(time_of("45352.041667", "spreadsheet")) == "2024-03-01T01:00:00Z"


def test_one_value_far_down_settles_the_whole_column(replay, tmp_path):
    days = np.append(np.repeat(["01/02/2024", "01/03/2024"], 100_000), "01/13/2024")
    sums = np.where(np.arange(len(days)) == 150_000, "1,234", "7")
    sums[-1] = "2,5"
    path = saved(tmp_path, pd.DataFrame({"time": days, "amount": sums}).to_csv(index=False))
    results = replay(
        path, events={"time": "time", "amount": "amount"}, rules={"small": "amount < 2"}
    )
    assert [alert["time"] for alert in results.of_kind("rule")] == ["2024-01-03T00:00:00Z"]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 234,5", 1234.5),
        ("CHF 1'234.50", 1234.5),
        ("1,23,456.7", 123456.7),
        ("−5", -5),
        ("$(12.00)", -12),
        ("$1,234", 1234),
        ("$3.499", None),
        ("3,499 €", None),
        ("0,123", 0.123),
        ("1,234", None),
        ("1,2,3", None),
        ("(5", None),
        ("--5", None),
        ("12 CR", -12),
        ("Dr 1,200.50", 1200.5),
        ("-12 Cr", None),
        ("12.50 THB", 12.5),
        ("IDR 5", 5),
        ("₴12", 12),
        ("Rs. 1,200.50", 1200.5),
        ("R 12", 12),
        ("R12", None),
        ("12 XYZ", None),
        ("5%", None),
    ],
)
def test_single_amounts(text, value):
    if value is None:
        with pytest.raises(InvalidValueError):
            number_of(text)
    else:
        assert number_of(text) == value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3/30/2012 12:05 AM", "2012-03-30T00:05:00Z"),
        ("2012/03/04 1:02:03 pm +01:00", "2012-03-04T12:02:03Z"),
        ("5 Sept 99", "1999-09-05T00:00:00Z"),
        ("2024-05-01 10:00:00 UTC", "2024-05-01T10:00:00Z"),
        ("05/05/2020", "2020-05-05T00:00:00Z"),
        ("Friday, 1st of March 2024 at 9:05 pm", "2024-03-01T21:05:00Z"),
        ("Fri, 01 Mar 2024 00:16:24 +0100", "2024-02-29T23:16:24Z"),
        ("Fri Mar  1 00:16:24 UTC 2024", "2024-03-01T00:16:24Z"),
        ("Fri Mar 01 2024 01:16:24 GMT+0100 (Central European Time)", "2024-03-01T00:16:24Z"),
        ("01MAR2024:00:16:24", "2024-03-01T00:16:24Z"),
        ("01-MAR-24 01.16.24.000000 PM", "2024-03-01T13:16:24Z"),
        ("2024年3月1日 9:05", "2024-03-01T09:05:00Z"),
        ("04/05/2020", None),
        ("31/02/2020", None),
        ("1 Foo 2020", None),
    ],
)
def test_single_times(text, value):
    if value is None:
        with pytest.raises(InvalidValueError):
            time_of(text)
    else:
        assert iso_time(time_of(text)) == value


def test_mostly_rejected_records_stop_a_replay_early(replay):
    table = payments(100_000).astype({"amount": str})
    table.loc[table.index % 3 > 0, "amount"] = "lots"
    with pytest.raises(
        OddwatchError, match=r"of the first 1?\d,\d+ records.*'amount' is not a number"
    ):
        replay(table, events=PAYMENT_FIELDS, flow={"batch_size": 8192})
    assert (
        replay(table[:999], events=PAYMENT_FIELDS, input={"most_rejected": 0.9}).summary["rejected"]
        == 666
    )


def swollen_workbook():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", '<worksheet><dimension ref="A1:XFD1048576"/>')
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (lambda: gzip.compress(b'{"amount": "') + gzip.compress(b"1" * 10**7) * 1000, "over 16 MB"),
        (
            lambda: gzip.compress(b"amount,b\n1,2\n3,") + gzip.compress(b"1" * 10**7) * 1000,
            "over 2 MB",
        ),
        (lambda: b'{"amount": 1, "a": %s}' % (b"[" * 10**6 + b"]" * 10**6), "nested more than 256"),
        (lambda: b'[{"a": %s}]' % (b"[" * 10**5 + b"]" * 10**5), "nested more than 256"),
        (lambda: "amount" + ",a" * 100_000 + "\n1" + ",1" * 100_000, "the limit is 10,000"),
        (lambda: "amount,card\n1," + "x" * 5000, "over 1,000 bytes"),
        (swollen_workbook, "50,000,000 cells"),
        (
            lambda: gzip.compress(b"amount,b\n1,\xe9\n3,") + gzip.compress(b"1" * 10**7) * 1000,
            "over 2 MB",
        ),
    ],
    ids=range(8),
)
@pytest.mark.slow
def test_input_past_a_limit_is_refused_within_a_memory_cap(tmp_path, content, complaint):
    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))

    config = saved(
        tmp_path,
        '[events]\namount = "amount"\n' + 'entities = ["card"]' * ("1,000" in complaint),
        "c.toml",
    )
    done = oddwatch(
        "replay",
        saved(tmp_path, content()),
        "--out",
        tmp_path,
        "--config",
        config,
        preexec_fn=capped,
    )
    assert (done.returncode, complaint in done.stderr, "Traceback" in done.stderr) == (
        1,
        True,
        False,
    ), done.stderr


@pytest.mark.parametrize(
    ("other", "decimal", "value"),
    [("$2.50", None, 3.499), ("$3.499", ".", 3.499), ("$1.250,75", None, 3499), ("$7", ",", 3499)],
)
def test_a_price_with_three_decimals(replay, tmp_path, other, decimal, value):
    (path := tmp_path / "fuel.csv").write_text(f'id,amount\n1,$3.499\n2,"{other}"\n')
    sections = {"input": {"decimal": decimal}} if decimal else {}
    events = {"id": "id", "amount": "amount"}
    results = replay(path, events=events, rules={"any": "amount > 0"}, **sections)
    assert results.alert_for(1)["reasons"][0]["value"] == value


def test_bad_bytes_reject_their_rows_whether_those_are_whole_or_short(replay, tmp_path):
    rows = ["1,café,5".encode(), b"2,\xff", b"3,\xe9x,5", "4,\ufffd,5".encode(), b"5,x,5\xc3"]
    (path := tmp_path / "events.csv").write_bytes(b"\n".join([b"id,shop,amount", *rows]))
    results = replay(
        path,
        events={"id": "id", "amount": "amount", "entities": ["shop"]},
        input={"most_rejected": 1},
    )
    assert [r["reason"] for r in results.rejected] == [
        "missing",
        "not valid UTF-8",
        "not valid UTF-8",
    ]
    assert results.scores["id"].tolist() == ["1", "4"]
