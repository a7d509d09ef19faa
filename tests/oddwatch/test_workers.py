"""`run` on several workers, of one host or two."""

import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests import labelled
from tests.broker import free_port, wait_for
from tests.live import Live, last_words
from tests.replays import as_messages, oddwatch, payments


def test_the_same_alerts_across_deaths_and_new_numbers_of_workers(live, replay):
    def read_on(count):
        before = live.metric("events_total")
        wait_for(lambda: live.metric("events_total") >= max(before, 0) + count)

    table, labels = labelled.labelled(40_000), live.broker.topic()
    chargebacks = table.query("fraud == 1").eval("time = time + 86400").assign(label=1)
    live.broker.send(labels, [(0, m) for m in as_messages(chargebacks[["id", "time", "label"]])])
    live.send(as_messages(table.drop(columns="fraud")))
    sections = {
        "labels": {"topic": labels, "maturity": "2d", "time_field": "time"},
        "alerts": {"rate": 0.01, "file": "alerts.jsonl"},
        "flow": {"batch_size": 200},
    }
    live.configure(labelled.FIELDS, "50ms", sections)

    live.start("--workers", "3")
    assert live.metric("workers") == len(live.workers()) == 3
    os.kill(live.workers()[-1], signal.SIGKILL)
    wait_for(lambda: live.metric("restarts_total") == live.metric("ready") == 1)
    read_on(2000)
    for process in live.family():  # as a service manager does
        os.kill(process, signal.SIGTERM)
    log = live.stop()
    assert "a worker was killed by signal 9" in log
    assert "Stopped, with the state saved" in log
    live.start()
    read_on(2000)
    live.stop()
    assert live.committed() < live.sent
    live.start("--workers", "2")
    wait_for(lambda: live.committed() == live.sent)

    workers = live.workers()
    live.stop(signal.SIGKILL)
    wait_for(lambda: not any(Path(f"/proc/{worker}").exists() for worker in workers))
    source = f"kafka://{live.broker.address}/{live.topic}"
    alone = replay(source, events=labelled.FIELDS, **sections).alerts
    filed = live.filed()
    assert filed == alone[: len(filed)]
    # Only the end of a replay closes the last window and the open cooldowns.
    assert all(a["kind"] != "event" or a["severity"] == "low" for a in alone[len(filed) :])
    assert {alert.get("raised_by") for alert in filed} >= {"distance", "classifier"}


def test_two_hosts_survive_a_cut_link(tool, server):
    command = [tool("unshare"), "--map-root-user", "--net"]
    if subprocess.run([*command, tool("ip"), "link", "add", "type", "veth"]).returncode:
        pytest.skip("this user may not make network namespaces")
    done = subprocess.run([*command, sys.executable, "-m", "tests.hosts"], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert int(done.stdout.split()[0]) > 80


def test_each_host_has_an_endpoint_and_must_agree_with_the_lead(live, tmp_path):
    cluster = {"cluster": {"workers": [f"127.0.0.{n}:{free_port()}" for n in (1, 2, 2)]}}
    shared = {"state": {"directory": tmp_path / "oddwatch-state"}}
    live.configure(more=cluster)
    live.send(as_messages(payments(1000)))
    (tmp_path / "other").mkdir()
    with closing(Live(live.broker, tmp_path / "other")) as other:
        other.topic = live.topic
        live.launch("--host", "127.0.0.1")
        for more, complaint in (
            ({}, "all hosts must share it"),
            (shared | {"profiles": {"expiry": "1d"}}, "differ in their configuration"),
        ):
            other.configure(more=cluster | more)
            other.launch("--host", "127.0.0.2")
            assert complaint in other.failure()
        other.configure(more=cluster | shared)
        other.start("--host", "127.0.0.2")
        live.await_read(1000)
        assert [own.metric("workers") for own in (live, other)] == [1, 2]
        assert other.metric("events_total") == other.metric("lag_messages") == -1
        memory = other.process_metric("resident_memory_bytes")
        pages = [int(Path(f"/proc/{w}/statm").read_text().split()[1]) for w in other.workers()]
        assert memory == pytest.approx(sum(pages) * os.sysconf("SC_PAGE_SIZE"), rel=0.1)

        assert "Stopped, with the state saved" in live.stop()
        wait_for(lambda: other.metric("restarts_total") == 1)
        assert other.health("readyz") == (503, ["waiting for the other workers"])
        other.stop()


def test_a_fault_that_a_helper_finds_is_told_and_not_retried(live):
    live.send(as_messages(payments(500)))
    live.configure(more={"registry": {"url": f"http://127.0.0.1:{free_port()}"}})
    live.start("--workers", "2")
    live.produce([(0, b"\0\0\0\0\1")])
    assert "could not fetch schema 1" in live.failure()
    assert "last snapshot" not in live.log()


@pytest.mark.parametrize(
    ("workers", "options", "complaint"),
    [
        ([], ["--host", "a"], "--host needs the addresses"),
        (["a:1", "b:1"], [], "which host of cluster.workers this is: a, b"),
        (["a:1", "b:1"], ["--host", "a", "--workers", 2], "leave out --workers"),
    ],
)
def test_options_that_do_not_fit_the_cluster(live, workers, options, complaint):
    live.configure(more={"cluster": {"workers": workers}})
    done = oddwatch("run", "--config", live.config, *options)
    assert complaint in last_words(done.returncode, done.stderr)
