"""Three brokers, of which one takes over a partition without its latest messages."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, NewTopic

from tests.broker import Member, running_broker, wait_for
from tests.live import Live
from tests.replays import as_messages, payments


@pytest.fixture
def cluster(server, tmp_path_factory):
    with running_broker() as broker, ExitStack() as stack, ThreadPoolExecutor() as threads:
        # While it is alone, so that the groups' coordinator is not among those that are killed.
        broker.committed("oddwatch", broker.topic())

        def started(number):
            member = Member(tmp_path_factory.mktemp("broker"), broker.server, number)
            stack.callback(member.kill)
            member.start()
            return member

        yield broker, *threads.map(started, (2, 3))


def test_every_event_that_takes_the_place_of_lost_ones_is_read(cluster, tmp_path_factory):
    broker, leader, follower = cluster
    wait_for(lambda: len(broker.admin.list_topics(timeout=10).brokers) == 3)
    homes = {"t": [2, 3], "out": [1], "dead": [1]}
    unclean = {"unclean.leader.election.enable": "true"}
    topics = [NewTopic(name, 1, -1, [brokers], unclean) for name, brokers in homes.items()]
    for creation in broker.admin.create_topics(topics).values():
        creation.result()
    messages = [(0, message) for message in as_messages(payments(3000))]

    def await_partition(condition):
        def holds():
            with suppress(KafkaException):  # the client may ask a dead broker
                known = AdminClient(broker.client).list_topics("t", timeout=2)
                return condition(known.topics["t"].partitions[0])

        wait_for(holds)

    with ExitStack() as stack:
        # One keeps running, and the others restart when the new log is shorter, and longer.
        runs = running, early, late = [
            stack.enter_context(closing(Live(broker, tmp_path_factory.mktemp("run"))))
            for _ in range(3)
        ]
        broker.send("t", messages[:500])
        for run in runs:
            run.configure(topic="t", alerts_topic="out", dead_letter_topic="dead")
            run.launch()
        for run in runs:
            run.await_read(500)
        follower.kill()
        await_partition(lambda partition: partition.isrs == [2])
        broker.send("t", messages[500:1500])
        for run in runs:
            run.await_read(1500)
        early.stop()
        late.stop()

        leader.kill()
        follower.start()
        await_partition(lambda partition: partition.leader == 3)
        broker.send("t", messages[1500:1600])
        early.start()
        early.await_read(100)
        broker.send("t", messages[1600:])
        late.start()
        for run, read in ((running, 3000), (early, 1500), (late, 1500)):
            run.await_read(read)
            assert run.metric("events_total", outcome="duplicates") == 0
            assert "from offset 500" in run.stop()
