"""A real Apache Kafka on loopback, for tests and benchmarks."""

import fcntl
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

BROKERS_VARIABLE = "KAFKA_TEST_BROKERS"
POM = Path(__file__).with_name("kafka-pom.xml")
JARS = POM.parents[1] / ".cache" / "kafka-4.4.0"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=60):
    """Return the first true result of `condition`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.05)
    return result


def why_unavailable():
    if os.environ.get(BROKERS_VARIABLE):
        return None
    missing = [tool for tool in ("java", "mvn") if not shutil.which(tool)]
    return f"Kafka needs {' and '.join(missing)}, or set {BROKERS_VARIABLE}" if missing else None


def fetch_jars():
    JARS.parent.mkdir(exist_ok=True)
    with (JARS.parent / "kafka.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not JARS.exists():
            partial = JARS.with_name("kafka-partial")
            goal = ["dependency:copy-dependencies", f"-DoutputDirectory={partial}"]
            subprocess.run(["mvn", "-q", "-B", "-f", POM, *goal], check=True)
            partial.rename(JARS)


class Broker:
    """Small helpers around a running cluster."""

    def __init__(self, address):
        self.address = address
        self.client = {"bootstrap.servers": address, "log_level": 2}
        self.admin = AdminClient(self.client)

    def topic(self, partitions=1, **config):
        name = f"oddwatch-test-{uuid.uuid4().hex[:12]}"
        self.admin.create_topics([NewTopic(name, partitions, config=config)])[name].result()
        wait_for(lambda: len(self.partitions(name)) == partitions)
        return name

    def partitions(self, topic):
        known = self.admin.list_topics(timeout=10).topics
        found = known[topic].partitions.values() if topic in known else ()
        return [partition.id for partition in found if partition.leader >= 0]

    def send(self, topic, messages):
        """Produce (partition, value) or (partition, value, timestamp) tuples."""
        producer = Producer(self.client | {"enable.idempotence": True})
        for count, (partition, value, *stamp) in enumerate(messages, 1):
            producer.produce(topic, value, partition=partition, timestamp=stamp[0] if stamp else 0)
            if count % 50_000 == 0:
                producer.flush(60)
        assert producer.flush(60) == 0

    def consumer(self, topic):
        tuning = {"group.id": "reader", "enable.auto.commit": False, "fetch.wait.max.ms": 10}
        consumer = Consumer(self.client | tuning | {"enable.partition.eof": True})
        consumer.assign([TopicPartition(topic, p, 0) for p in self.partitions(topic)])
        return consumer

    def read(self, topic):
        """Every value that the topic holds now."""
        unfinished, values = set(self.partitions(topic)), []
        consumer = self.consumer(topic)
        while unfinished:
            message = consumer.poll(30)
            if message.error():
                assert message.error().code() == KafkaError._PARTITION_EOF
                unfinished.discard(message.partition())
            else:
                values.append(message.value())
        consumer.close()
        return values


@contextmanager
def running_broker():
    """The cluster named in the environment, or a new one of one node."""
    if address := os.environ.get(BROKERS_VARIABLE):
        yield Broker(address)
        return
    fetch_jars()
    address, controller = (f"127.0.0.1:{free_port()}" for _ in range(2))
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{address},CONTROLLER://{controller}",
            "advertised.listeners": f"PLAINTEXT://{address}",
            "log.dirs": f"{folder}/data",
            "log.retention.ms": -1,
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
        }
        properties = Path(folder, "server.properties")
        properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        java = ["java", "-Xmx768m", "-XX:+UseSerialGC", "-cp", f"{JARS}/*"]
        storage = ["kafka.tools.StorageTool", "format", "-t", "b2Rkd2F0Y2gtdGVzdGluZw", "-c"]
        subprocess.run([*java, *storage, properties], check=True, capture_output=True)
        server = subprocess.Popen([*java, "kafka.Kafka", properties], stderr=subprocess.DEVNULL)
        try:
            broker = Broker(address)
            wait_for(lambda: broker.admin.list_topics(timeout=60).brokers)
            yield broker
        finally:
            server.kill()
            server.wait()
