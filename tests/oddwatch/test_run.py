"""`oddwatch run` as a process, against Apache Kafka."""

import json
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions
from prometheus_client.parser import text_string_to_metric_families

from tests import labelled
from tests.broker import free_port, wait_for
from tests.replays import COMMAND, PAYMENT_FIELDS, as_messages, oddwatch, payments, toml


def fetch(url):
    with suppress(OSError), urlopen(url, timeout=5) as response:
        return response.read().decode()
    return ""


class Live:
    def __init__(self, broker, folder):
        self.broker, self.folder, self.port = broker, folder, free_port()
        self.topic, self.processes = broker.topic(3), []
        self.alerts_topic, self.dead_topic = f"{self.topic}-alerts", f"{self.topic}-dead"
        self.config = folder / "config.toml"
        self.configure()

    def configure(self, events=PAYMENT_FIELDS, interval="200ms", more=None, **kafka):
        topics = {"alerts_topic": self.alerts_topic, "dead_letter_topic": self.dead_topic}
        sections = {
            "events": events,
            "alerts": {"rate": 0.01, "file": "alerts.jsonl"},
            "kafka": {"brokers": self.broker.address, "topic": self.topic} | topics | kafka,
            "state": {"snapshot_interval": interval},
            "metrics": {"port": self.port},
        }
        self.config.write_text(toml(**sections | (more or {})))

    def send(self, messages):
        self.broker.send(self.topic, ((i % 2, value) for i, value in enumerate(messages)))

    def start(self):
        command = [*COMMAND, "run", "--config", self.config]
        self.processes.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        wait_for(lambda: self.metric("lag_messages") >= 0)

    def stop(self, how=signal.SIGTERM):
        self.processes[-1].send_signal(how)
        _, log = self.processes[-1].communicate(timeout=60)
        assert self.processes[-1].returncode == (-how if how == signal.SIGKILL else 0), log
        return log

    def exposition(self):
        return fetch(f"http://127.0.0.1:{self.port}/metrics")

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.exposition())
        samples = [s for f in families for s in f.samples if s.name == f"oddwatch_{name}"]
        return (
            sum(s.value for s in samples if labels.items() <= s.labels.items()) if samples else -1
        )

    def await_read(self, count):
        wait_for(lambda: self.metric("events_total") == count)

    def alerts(self):
        return [json.loads(value) for value in self.broker.read(self.alerts_topic)]


@pytest.fixture
def live(broker, tmp_path):
    live = Live(broker, tmp_path)
    yield live
    for process in live.processes:
        process.kill()
        process.communicate()


def test_alerts_dead_letters_and_metrics_with_one_partition_idle(live, tool):
    table = payments(1001)
    table.loc[1000, ["card", "amount"]] = [987654321, 77_777.25]
    messages = as_messages(table)
    live.start()
    live.send(messages[:50])
    live.await_read(50)
    assert live.metric("warm_up_remaining_events") == 150
    live.send([*messages[50:], b'{"secret": \xff', messages[0]])
    live.await_read(1003)

    outcomes = {"scored": 801, "warming_up": 200, "rejected": 1, "duplicates": 1}
    assert {name: live.metric("events_total", outcome=name) for name in outcomes} == outcomes
    (alert,) = wait_for(lambda: [alert for alert in live.alerts() if alert["event_id"] == "1000"])
    assert (alert["severity"], alert["position"]) == ("critical", {"partition": 0, "offset": 500})
    (letter,) = map(json.loads, wait_for(lambda: live.broker.read(live.dead_topic)))
    assert (letter["reason"], letter["payload"]) == ("not valid UTF-8", r'{"secret": \xff')

    exposition = live.exposition()
    subprocess.run([tool("promtool"), "check", "metrics"], input=exposition, text=True, check=True)
    assert f"0100007F:{live.port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()
    log = live.stop(signal.SIGINT)
    assert "Warming up" in log
    assert "Scoring" in log
    assert not any(private in log + exposition for private in ("987654321", "secret"))


def test_prometheus_scrapes_it_with_the_shipped_settings(live, tool, tmp_path):
    shipped = (Path(__file__).parents[2] / "prometheus" / "prometheus.yml").read_text()
    (config := tmp_path / "prometheus.yml").write_text(shipped.replace("9464", str(live.port)))
    address = f"127.0.0.1:{free_port()}"
    options = [f"--config.file={config}", f"--web.listen-address={address}"]
    options.append(f"--storage.tsdb.path={tmp_path / 'series'}")
    live.processes.append(
        subprocess.Popen([tool("prometheus"), *options], stderr=subprocess.DEVNULL)
    )
    live.send(as_messages(payments(300)))
    live.start()
    wait_for(
        lambda: '"300"' in fetch(f"http://{address}/api/v1/query?query=sum(oddwatch_events_total)")
    )


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_loses_no_alert_and_the_file_repeats_none(live, replay, how):
    messages = as_messages(payments(6000))
    # No snapshot comes before the kill, so that everything is read and raised again.
    live.configure(interval="1h")
    live.send(messages[:3000])
    live.start()
    live.await_read(3000)
    live.stop(how)
    live.send(messages[3000:])
    live.start()
    live.await_read(3000 if how == signal.SIGTERM else 6000)
    live.stop()

    whole = replay(messages, events=PAYMENT_FIELDS, alerts={"rate": 0.01})
    expected = [alert["alert_id"] for alert in whole.of_kind("event")]
    in_file = map(json.loads, (live.folder / "alerts.jsonl").read_bytes().splitlines())
    assert len(expected) > 30
    assert [alert["alert_id"] for alert in in_file if alert["kind"] == "event"] == expected
    assert {alert["alert_id"] for alert in live.alerts() if alert["kind"] == "event"} == {*expected}


def test_starting_at_the_latest_skips_history_but_not_downtime(live):
    messages = as_messages(payments(30))
    live.configure(start="latest", interval="1h")
    live.send(messages[:20])
    live.start()
    live.stop(signal.SIGKILL)
    live.send(messages[20:])
    live.start()
    live.await_read(10)


def test_a_partition_added_while_running_is_read(live):
    live.start()
    live.broker.admin.create_partitions([NewPartitions(live.topic, 4)])[live.topic].result()
    wait_for(lambda: len(live.broker.partitions(live.topic)) == 4)
    live.broker.send(live.topic, [(3, message) for message in as_messages(payments(5))])
    live.await_read(5)


def test_what_would_corrupt_or_skip_is_refused_in_plain_words(live):
    def refusal():
        done = oddwatch("run", "--config", live.config)
        assert done.returncode == 1
        assert "panicked" not in done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr.splitlines()[-1]

    live.start()
    assert "another Oddwatch is using the state" in refusal()
    live.stop()
    assert (live.folder / "oddwatch-state").stat().st_mode & 0o077 == 0

    live.configure(events=PAYMENT_FIELDS | {"entities": ["card"]})
    assert 'built with events.entities = ["card", "merchant"]' in refusal()

    live.configure()
    live.send(as_messages(payments(20)))
    (deletion,) = live.broker.admin.delete_records([TopicPartition(live.topic, 0, 7)]).values()
    deletion.result()
    assert "deleted by retention, with 7 unread messages" in refusal()


def test_an_undelivered_alert_stops_the_run_and_is_sent_after_the_repair(live):
    live.configure(alerts_topic=live.broker.topic(**{"max.message.bytes": 100}))
    table = payments(400)
    table.loc[300, "amount"] = 80_000
    live.send(as_messages(table))
    done = oddwatch("run", "--config", live.config)
    assert (done.returncode, "was not delivered" in done.stderr) == (1, True)
    live.configure()
    live.start()
    wait_for(lambda: "300" in {alert["event_id"] for alert in live.alerts()})


def test_it_learns_from_a_topic_of_labels_and_an_analyst_across_a_crash(live, tool):
    def configure(shadows):
        more = {"labels": {"topic": labels, "maturity": "2d"}, "classifier": {"shadows": shadows}}
        live.configure(labelled.FIELDS, more=more | {"costs": {"miss": 100, "investigation": 30}})

    def send(rows):
        live.send(as_messages(rows.drop(columns="fraud")))
        chargebacks = rows.query("fraud == 1")[["id", "fraud"]].rename(columns={"fraud": "label"})
        live.broker.send(labels, [(0, message) for message in as_messages(chargebacks)])

    labels, table = live.broker.topic(), labelled.labelled(16_000)
    configure([])
    live.start()
    for start in range(0, 14_000, 1000):
        send(table[start : start + 1000])
        live.await_read(start + 1000)
        wait_for(
            lambda n=start + 1000: (
                live.metric("labels_total", outcome="joined") == table["fraud"][:n].sum()
            )
        )
    wait_for(lambda: live.metric("classifier_proved") == 1)
    assert live.metric("classifier_average_precision_ratio") > 0.5
    assert live.metric("label_delay_seconds_count") == table["fraud"][:14_000].sum()
    subprocess.run(
        [tool("promtool"), "check", "metrics"], input=live.exposition(), text=True, check=True
    )
    live.stop(signal.SIGKILL)

    configure(["naive_bayes"])
    live.start()
    assert live.metric("classifier_proved", role="main") == 1
    assert live.metric("classifier_version", model="naive_bayes") > 0
    send(table[14_000:])
    alert = wait_for(
        lambda: [
            a
            for a in live.alerts()
            if int(a["event_id"] or 0) > 15_500 and table["fraud"][int(a["event_id"])]
        ]
    )[0]
    assert alert["raised_by"] == "classifier"

    wait_for(lambda: live.metric("labels_total", outcome="joined") >= table["fraud"][14_000:].sum())
    done = oddwatch("label", alert["alert_id"], "genuine", "--alert", "--config", live.config)
    assert f"Labelled event {alert['event_id']} as genuine" in done.stderr
    wait_for(lambda: live.metric("labels_total", outcome="corrected") == 1)
    assert (
        "no alert 'x'" in oddwatch("label", "x", "fraud", "--alert", "--config", live.config).stderr
    )
    live.broker.send(labels, [(0, b'{"id": 1, "label": "perhaps"}')])
    (letter,) = map(json.loads, wait_for(lambda: live.broker.read(live.dead_topic)))
    assert (letter["topic"], letter["field"]) == (labels, "label")
