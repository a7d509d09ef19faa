"""Declares the commands and their options. Each imports lazily, so that `--help` is quick."""

import os
import signal
from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dataflows.core.errors import needs_extra
from dataflows.runtime.process import finish_loading, on_stop

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_FILES = "A CSV, JSON, Parquet or xlsx file, a folder of them, or - for standard input"
_TOPIC = "kafka://HOST:PORT/TOPIC"
_BOUND = "an offset, or an ISO 8601 time by the broker's timestamps"
Source = Annotated[str, Argument(help=f"{_FILES}; or {_TOPIC}.", metavar="SOURCE")]
Since = Annotated[str | None, Option("--from", help=f"Start of a topic: {_BOUND}.")]
Until = Annotated[str | None, Option(help=f"End of a topic, not included: {_BOUND}.")]
Config = Annotated[Path | None, Option(help="A TOML configuration, as `init` prints one.")]
Workers = Annotated[int, Option(min=1, max=64, help="Processes to run on.")]


class TableFormat(StrEnum):
    csv = "csv"
    parquet = "parquet"


class Form(StrEnum):
    flat = "flat"
    payments = "payments"


class Period(StrEnum):
    hour = "hour"
    day = "day"
    week = "week"
    month = "month"
    quarter = "quarter"
    year = "year"


class Label(StrEnum):
    fraud = "fraud"
    genuine = "genuine"


def _load(with_workers: bool) -> None:
    if with_workers:
        from dataflows.runtime.processes import start_loading

        start_loading()
    finish_loading()


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"oddwatch {version('oddwatch')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Find fraud and other anomalies in a stream of transactions."""


@app.command()
def demo(
    seconds: Annotated[float, Option(min=1, max=3600, help="How long the traffic lasts.")] = 20,
    seed: Annotated[int, Option(min=0, help="Another seed gives other traffic.")] = 0,
) -> None:
    """Watch simulated traffic pass through an embedded broker."""
    from oddwatch.commands.demo import demo

    demo(seconds, seed)


@app.command()
def init(source: Source, config: Config = None) -> None:
    """Look at a file or topic and print a commented configuration."""
    from oddwatch.commands.init import configuration

    typer.echo(configuration(source, config), nl=False)


@app.command()
def run(
    config: Config = None,
    accept_gap: Annotated[
        bool, Option("--accept-gap", help="Go on although messages, or an outbox, are gone.")
    ] = False,
    workers: Workers = 1,
    host: Annotated[
        str | None, Option(help="Run the workers that cluster.workers puts on this host.")
    ] = None,
    check: Annotated[
        bool, Option("--check", help="Only say what a start would keep of the state, and exit.")
    ] = False,
) -> None:
    """Monitor a Kafka topic until stopped."""
    on_stop(lambda *_: os._exit(0))  # until the flow starts, there is nothing to save
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # log rotation sends it, and needs no action
    _load(workers > 1 or host is not None)
    from oddwatch.commands import run as command

    if check:
        command.check(config)
    else:
        command.run(config, workers, host, accept_gap=accept_gap)


@app.command()
def replay(
    source: Source,
    out: Annotated[Path, Option(help="The folder for alerts, windows, rejects and the report.")],
    config: Config = None,
    scores: Annotated[bool, Option("--scores", help="Write every event's score too.")] = False,
    alerts_as: Annotated[
        TableFormat | None, Option(help="Write the alerts as a table too.")
    ] = None,
    since: Since = None,
    until: Until = None,
    workers: Workers = 1,
) -> None:
    """Score a file, or a range of a topic, at full speed."""
    _load(workers > 1)
    from oddwatch.commands.replay import replay
    from oddwatch.replay.request import ReplayRequest

    replay(ReplayRequest(source, out, config, scores, alerts_as, since, until, workers))


@app.command()
def backtest(
    source: Source,
    out: Annotated[Path, Option(help="The folder for the report and the replay's files.")],
    config: Config = None,
    folds: Annotated[
        int | None, Option(min=3, max=30, help="Default: 5 in time, or 11 rotations.")
    ] = None,
    top: Annotated[int | None, Option(min=1, help="The cards a day for card precision.")] = None,
    clusters: Annotated[int, Option(min=2, max=12, help="The kinds of fraud to look for.")] = 5,
    tune: Annotated[
        bool, Option("--tune", help="Choose the size of a tree and a network.")
    ] = False,
    since: Since = None,
    until: Until = None,
) -> None:
    """Replay labelled history, then compare and explain models."""
    with needs_extra("analysis", "backtest"):
        from oddwatch.commands.backtest import BacktestRequest, backtest
    from oddwatch.replay.request import ReplayRequest

    replaying = ReplayRequest(source, out, config, scores=True, since=since, until=until)
    backtest(BacktestRequest(replaying, folds, top, clusters, tune))


@app.command()
def audit(
    file: Annotated[str, Argument(help=f"{_FILES}.", metavar="FILE")],
    out: Annotated[Path, Option(help="The folder for the report and the flagged rows.")],
    columns: Annotated[
        str | None, Option(help="Numeric columns, as a,b. Default: inferred.")
    ] = None,
    amount: Annotated[str | None, Option(help="The column of money, to test its digits.")] = None,
    time: Annotated[str | None, Option(help="The column of time, to compare periods.")] = None,
    by: Annotated[str | None, Option(help="The column of groups, to drill down into.")] = None,
    links: Annotated[str | None, Option(help="Columns that join rows into cases, as a,b.")] = None,
    classic: Annotated[bool, Option("--classic", help="The published method, unchanged.")] = False,
    period: Annotated[Period | None, Option(help="Default: chosen from the times.")] = None,
    threshold: Annotated[float, Option(min=0, help="For z-scores.")] = 3,
    config: Config = None,
) -> None:
    """Examine one whole table: its rows, totals, digits and links."""
    from oddwatch.commands.audit import AuditRequest, audit

    unit = period and period.value
    audit(
        AuditRequest(file, out, columns, amount, time, by, links, classic, unit, threshold, config)
    )


@app.command()
def label(
    identifier: Annotated[str, Argument(metavar="ID", help="An event's id.")],
    verdict: Label,
    config: Config = None,
    alert: Annotated[bool, Option("--alert", help="ID is an alert's, not an event's.")] = False,
    loss: Annotated[float | None, Option(min=0, help="What the fraud cost.")] = None,
) -> None:
    """Send a verdict on an event or alert to the topic of labels."""
    from oddwatch.commands.label import label

    label(identifier, config, fraud=verdict == Label.fraud, of_alert=alert, loss=loss)


@app.command()
def accept(config: Config = None) -> None:
    """Tell the running detector that the change it is holding is the new normal."""
    from oddwatch.commands.accept import accept

    accept(config)


@app.command()
def simulate(
    target: Annotated[
        str, Argument(help=f"A .jsonl, .csv or .parquet file, or {_TOPIC}.", metavar="TARGET")
    ],
    form: Annotated[Form, Option(help="Flat rows, or a processor's nested events.")] = Form.flat,
    events: Annotated[int, Option(min=1, help="How many payments.")] = 100_000,
    cards: Annotated[int, Option(min=10, max=2_000_000, help="Each pays thrice a day.")] = 1000,
    merchants: Annotated[int, Option(min=20, max=1_000_000, help="How many merchants.")] = 300,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same traffic.")] = 0,
    fraud: Annotated[bool, Option(help="Add episodes of fraud.")] = True,
    drift: Annotated[bool, Option(help="Let prices rise by 30% over the run.")] = True,
    rate: Annotated[int | None, Option(min=1, help="Events a second, to a topic.")] = None,
    labels: Annotated[bool, Option("--labels", help="Report frauds to labels.topic too.")] = False,
    resume: Annotated[bool, Option("--resume", help="Skip as many as the topic has had.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing file.")] = False,
    config: Config = None,
) -> None:
    """Write seeded, labelled card traffic to a file or topic."""
    from oddwatch.commands.simulate import simulate
    from oddwatch.simulator.traffic import Scenario

    scenario = Scenario(events, cards, merchants, seed, fraud, drift, form.value)
    simulate(scenario, target, config, rate=rate, labels=labels, resume=resume, overwrite=overwrite)
