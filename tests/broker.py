"""A real Apache Kafka on loopback, for tests and benchmarks."""

import fcntl
import os
import random
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

BROKERS_VARIABLE = "KAFKA_TEST_BROKERS"
POM = Path(__file__).with_name("kafka-pom.xml")
JARS = POM.parents[1] / ".cache" / "kafka-4.4.0"
JAVA = ["java", "-Xmx768m", "-XX:+UseSerialGC", "-cp", f"{JARS}/*"]
QUIET = {"log_level": 2, "reconnect.backoff.max.ms": 200}
USER, PASSWORD = "oddwatch", "correct-horse"


def free_port():
    """Below the ports that the kernel hands out, so that it stays free while its server is down."""
    while True:
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", random.randrange(10_000, 32_000))) as server,
        ):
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
    missing = [tool for tool in ("java", "mvn", "openssl") if not shutil.which(tool)]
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

    def __init__(self, address, server=None):
        self.address, self.server = address, server
        self.client = {"bootstrap.servers": address, **QUIET}
        self._admin, self._starts = None, None

    @property
    def admin(self):
        """A new client after each restart, since an old one may not find its way back."""
        if self._starts != (starts := self.server.starts if self.server else 0):
            self._admin, self._starts = AdminClient(self.client), starts
        return self._admin

    def topic(self, partitions=1, name=None, **config):
        name = name or f"oddwatch-test-{uuid.uuid4().hex[:12]}"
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

    def committed(self, group, topic):
        """The sum of a group's offsets in a topic.

        The admin client would crash this process if the group's coordinator were still loading.
        """
        places = [TopicPartition(topic, partition) for partition in self.partitions(topic)]

        def answer():
            with suppress(KafkaException):
                return consumer.committed(places, timeout=10)

        with closing(Consumer(self.client | {"group.id": group})) as consumer:
            return sum(max(place.offset, 0) for place in wait_for(answer))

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


class Node:
    """A Kafka process."""

    def __init__(self, folder):
        self.folder, self.starts, self.addresses = folder, 0, {}
        self._properties = folder / "server.properties"

    def _format(self, settings, *options):
        settings = settings | {
            "controller.listener.names": "CONTROLLER",
            "log.dirs": self.folder / "data",
            "log.retention.ms": -1,
            "auto.create.topics.enable": "false",
            "broker.session.timeout.ms": 3000,  # until then, a killed broker cannot come back
            "broker.heartbeat.interval.ms": 500,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
        }
        self._properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        storage = ["kafka.tools.StorageTool", "format", "-t", "b2Rkd2F0Y2gtdGVzdGluZw", *options]
        subprocess.run([*JAVA, *storage, "-c", self._properties], check=True, capture_output=True)

    def start(self):
        command = [*JAVA, "kafka.Kafka", self._properties]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        self.starts += 1
        admin = AdminClient({"bootstrap.servers": self.addresses["PLAINTEXT"], **QUIET})
        wait_for(lambda: admin.list_topics(timeout=60).brokers)

    def kill(self):
        self._process.kill()
        self._process.wait()


class Member(Node):
    """A further broker in the cluster of `server`."""

    def __init__(self, folder, server, number):
        super().__init__(folder)
        self.addresses["PLAINTEXT"] = address = f"127.0.0.1:{free_port()}"
        settings = {
            "process.roles": "broker",
            "node.id": number,
            "controller.quorum.voters": f"1@{server.addresses['CONTROLLER']}",
            "listeners": f"PLAINTEXT://{address}",
        }
        self._format(settings)


class Server(Node):
    """A cluster of one node, with a listener for each way of logging in."""

    def __init__(self, folder, host):
        super().__init__(folder)
        names = ("PLAINTEXT", "SSL", "SASL_SSL", "CONTROLLER")
        self.addresses = addresses = {name: f"{host}:{free_port()}" for name in names}
        listeners = [f"{name}://{address}" for name, address in addresses.items()]
        for owner in ("broker", "client"):
            self._certify(owner)
        modules = {
            "plain": f'plain.PlainLoginModule required user_{USER}="{PASSWORD}"',
            "scram-sha-512": "scram.ScramLoginModule required",
            "oauthbearer": "oauthbearer.OAuthBearerLoginModule required",  # takes unsigned tokens
        }
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{addresses['CONTROLLER']}",
            "listener.security.protocol.map": ",".join(
                f"{name}:{name.replace('CONTROLLER', 'PLAINTEXT')}" for name in names
            ),
            "listeners": ",".join(listeners),
            "advertised.listeners": ",".join(listeners[:-1]),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "allow.everyone.if.no.acl.found": "true",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "broker.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": folder / "client.crt",
            "listener.name.ssl.ssl.client.auth": "required",
            "listener.name.sasl_ssl.sasl.enabled.mechanisms": ",".join(modules).upper(),
        }
        for mechanism, module in modules.items():
            key = f"listener.name.sasl_ssl.{mechanism}.sasl.jaas.config"
            settings[key] = f"org.apache.kafka.common.security.{module};"
        self._format(settings, "--add-scram", f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]")

    def _certify(self, owner):
        key, certificate = self.folder / f"{owner}.key", self.folder / f"{owner}.crt"
        request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        request += f" -subj /CN={owner} -addext subjectAltName=IP:127.0.0.1"
        outputs = ["-keyout", key, "-out", certificate]
        subprocess.run([*request.split(), *outputs], check=True, capture_output=True)
        (self.folder / f"{owner}.pem").write_text(key.read_text() + certificate.read_text())


@contextmanager
def running_broker(host="127.0.0.1"):
    """The cluster named in the environment, or a new one of one node."""
    if address := os.environ.get(BROKERS_VARIABLE):
        yield Broker(address)
        return
    fetch_jars()
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder), host)
        try:
            server.start()
            yield Broker(server.addresses["PLAINTEXT"], server)
        finally:
            server.kill()
