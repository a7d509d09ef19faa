"""The commands as a user types them."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest

from tests.pages import shown
from tests.replays import PAYMENT_FIELDS, Results, as_messages, oddwatch, payments

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def test_simulate_then_init_then_replay(tmp_path):
    def run(*arguments):
        done = oddwatch(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done

    run("simulate", "a.csv", "--events", 20_000)
    (tmp_path / "a.toml").write_text(run("init", "a.csv").stdout)
    inferred = run("replay", "a.csv", "--out", "out")
    assert re.search(r"entities +card, merchant", inferred.stderr)
    assert "fraud, fraud_kind, fraud_episode (looks like a label)" in inferred.stderr
    run("replay", "a.csv", "--out", "out", "--config", "a.toml")
    assert Results(tmp_path / "out").alerts == Results(tmp_path / "out" / "earlier-1").alerts != []


def test_simulated_traffic_is_the_same_in_every_format_and_topic(tmp_path, broker):
    topic = f"{broker.topic()}-new"
    targets = [tmp_path / f"a.{form}" for form in ("jsonl", "csv", "parquet")]
    for target in (*targets, f"kafka://{broker.address}/{topic}"):
        assert oddwatch("simulate", target, "--events", 5000, "--seed", 3).returncode == 0
    columns = ["id", "time", "card", "merchant", "amount", "fraud"]
    expected = pd.read_parquet(targets[2])[columns]
    assert expected["id"].tolist() == list(range(5000))
    assert expected["time"].is_monotonic_increasing
    hours = expected["time"].str[11:13].value_counts()
    assert hours["14"] > 10 * hours["02"]
    assert pd.read_csv(targets[1])[columns].equals(expected.astype({"fraud": int}))
    assert sorted(broker.read(topic)) == sorted(targets[0].read_bytes().splitlines())
    printed = tomllib.loads(oddwatch("init", f"kafka://{broker.address}/{topic}").stdout)
    assert printed["kafka"] == {"brokers": broker.address, "topic": topic}


def test_field_names_stay_text_in_the_terminal_and_the_configuration(tmp_path):
    name = 'x"\n[bold]\x1b[2J\x7f'
    table = payments(300).assign(**{name: lambda table: table["amount"] / 3, f"{name}label": 0})
    (path := tmp_path / "a.jsonl").write_bytes(b"\n".join(as_messages(table)))
    assert tomllib.loads(oddwatch("init", path).stdout)["events"]["numbers"] == [name]
    shown = oddwatch("replay", path, "--out", tmp_path).stderr
    assert r"[bold]\x1b[2J" in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["replay", "absent.csv", "--out", "out"], "absent.csv: No such file"),
        (["replay", "a.csv", "--out", "out", "--from", "5"], "range of a topic"),
        (["replay", "a.csv", "--out", "out", "--config", "absent.toml"], "absent.toml: No such"),
        (["replay", "kafka://me:secret@127.0.0.1/t", "--out", "out"], "credentials belong"),
        (["simulate", "a.csv"], "pass --overwrite"),
        (["run"], "oddwatch init"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(tmp_path, arguments, complaint):
    (tmp_path / "a.csv").write_text("amount\n1.5\n")
    done = oddwatch(*arguments, cwd=tmp_path)
    assert done.returncode == 1
    assert complaint in done.stderr.splitlines()[-1]
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("a.csv", "amount\n1.5\n")]


def test_the_demo_ends_by_itself_whatever_the_environment_says(tmp_path):
    environment = os.environ | {"ODDWATCH_ALERTS__FILE": "live.jsonl"}
    done = oddwatch("demo", "--seconds", 6, cwd=tmp_path, env=environment)
    assert done.returncode == 0, done.stderr
    assert "Read 30,000: 29,800 scored" in done.stderr
    assert re.search(r"alerted on [1-9]\d* of \d+ fraud episodes", done.stderr)
    assert list(tmp_path.iterdir()) == []


def test_the_report_in_a_browser_shows_hostile_text_as_text(replay, tool, tmp_path):
    hostile = '</td><img src=x onerror="document.title=1"><script>document.title=1</script>'
    table = payments(9000).astype({"card": str})
    table.loc[6000:7000:8, "amount"] *= 6
    table.loc[8000, ["card", "amount"]] = [hostile, 1e6]
    report = replay(table, events=PAYMENT_FIELDS).folder / "report.html"
    page = shown(tool("chromium"), report)
    assert "<title>Oddwatch: Replay of events.parquet</title>" in page
    assert "&lt;script&gt;" in page
    assert not re.search(r"<script|<img|<link|url\(|https?:", page)
    for expected in ('id="fixed-cutoff"', 'class="adaptive-cutoff"', "amount 1,000,000.00 is"):
        assert expected in page


def test_a_built_wheel_holds_all_that_replay_and_init_need(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)  # an earlier replay on workers sets it
    site = tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, ROOT], check=True)
    subprocess.run([*pip, "install", "--no-deps", "-t", site, *tmp_path.glob("*.whl")], check=True)
    payments(300).to_csv(source := tmp_path / "a.csv", index=False)
    # Python looks in the working folder first, so these run the installed copy.
    assert oddwatch("init", source, cwd=site).returncode == 0
    assert oddwatch("replay", source, "--out", tmp_path, cwd=site).returncode == 0
    assert json.loads((tmp_path / "summary.json").read_text())["scored"] == 100
    assert list(site.rglob("*.nbi"))


def test_a_resumed_simulation_goes_on_where_it_stopped_and_reports_its_frauds(broker, tmp_path):
    topic, labels = broker.topic(2), broker.topic()
    (config := tmp_path / "config.toml").write_text(f'[labels]\ntopic = "{labels}"')
    options = (
        f"kafka://{broker.address}/{topic}",
        "--config",
        config,
        "--no-drift",
        "--labels",
        "--resume",
    )
    for events in (12_345, 30_000):
        assert oddwatch("simulate", *options, "--events", events).returncode == 0
    sent = sorted(map(json.loads, broker.read(topic)), key=lambda payment: payment["id"])
    assert [payment["id"] for payment in sent] == list(range(30_000))
    reported = {int(json.loads(label)["id"]) for label in broker.read(labels)}
    assert reported == {payment["id"] for payment in sent if payment["fraud"]} != set()


def test_scoring_without_labels_loads_no_heavy_library():
    program = "import sys, oddwatch.commands.replay, oddwatch.commands.run; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "numba" in loaded
    assert not {"river", "scipy.stats", "matplotlib", "sklearn"} & {*loaded}
