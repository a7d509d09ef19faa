"""`oddwatch run` as a process, with topics and a state of its own."""

import json
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from tests.broker import free_port, wait_for
from tests.replays import COMMAND, PAYMENT_FIELDS, oddwatch, toml


def fetch(url):
    with suppress(OSError), urlopen(url, timeout=5) as response:
        return response.read().decode()
    return ""


def last_words(status, log):
    assert status == 1, log
    assert "panicked" not in log
    assert "Traceback" not in log
    return log.splitlines()[-1]


def _children(process):
    return list(map(int, Path(f"/proc/{process}/task/{process}/children").read_text().split()))


class Live:
    def __init__(self, broker, folder, partitions=3):
        self.broker, self.folder, self.port = broker, folder, free_port()
        self.topic, self.processes = broker.topic(partitions), []
        self.alerts_topic, self.dead_topic = f"{self.topic}-alerts", f"{self.topic}-dead"
        self.config = folder / "config.toml"
        self.sent = 0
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
        self.produce([(i % 2, value) for i, value in enumerate(messages)])

    def produce(self, placed):
        self.broker.send(self.topic, placed)
        self.sent += len(placed)

    def launch(self, *options):
        with (self.folder / "log").open("w") as log:
            command = [*COMMAND, "run", "--config", self.config, *options]
            self.processes.append(subprocess.Popen(command, stderr=log))

    def start(self, *options):
        self.launch(*options)
        wait_for(lambda: self.metric("ready") == 1 or self.processes[-1].poll() is not None)
        assert self.processes[-1].poll() is None, self.log()

    def family(self):
        """The ids of the supervisor's children, and then of the workers, which are theirs."""
        return _children(self.processes[-1].pid) + self.workers()

    def workers(self):
        children = _children(self.processes[-1].pid)
        return [worker for child in children for worker in _children(child)]

    def log(self):
        return (self.folder / "log").read_text()

    def stop(self, how=signal.SIGTERM):
        self.processes[-1].send_signal(how)
        assert self.processes[-1].wait(30) == (-how if how == signal.SIGKILL else 0), self.log()
        return self.log()

    def failure(self):
        """The last words of the running process, which must fail."""
        return last_words(self.processes[-1].wait(60), self.log())

    def refusal(self):
        done = oddwatch("run", "--config", self.config)
        return last_words(done.returncode, done.stderr)

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()

    def health(self, endpoint):
        try:
            response = urlopen(f"http://127.0.0.1:{self.port}/{endpoint}", timeout=5)
        except HTTPError as error:
            response = error
        with response:
            return response.status, json.load(response)["problems"]

    def committed(self):
        """The sum of the group's offsets in the input topic."""
        return self.broker.committed("oddwatch", self.topic)

    def filed(self):
        return list(map(json.loads, (self.folder / "alerts.jsonl").read_bytes().splitlines()))

    def exposition(self):
        return fetch(f"http://127.0.0.1:{self.port}/metrics")

    def metric(self, name, exposition=None, **labels):
        families = text_string_to_metric_families(exposition or self.exposition())
        samples = [s for f in families for s in f.samples if s.name == f"oddwatch_{name}"]
        return (
            sum(s.value for s in samples if labels.items() <= s.labels.items()) if samples else -1
        )

    def process_metric(self, name, exposition=None):
        return float(re.search(rf"^process_{name} (.*)", exposition or self.exposition(), re.M)[1])

    def await_read(self, count):
        wait_for(lambda: self.metric("events_total") == count)

    def alerts(self):
        return [json.loads(value) for value in self.broker.read(self.alerts_topic)]
