"""The behaviour of Bytewax that `dataflows/runtime` works around or relies on.

When one of these fails after an upgrade, the workaround that it names can go, or must change.
"""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import timedelta
from textwrap import dedent

import bytewax.operators as op
import pytest
from bytewax.dataflow import Dataflow
from bytewax.inputs import FixedPartitionedSource, StatefulSourcePartition
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.run import cli_main

from dataflows.runtime.routing import owner_of
from dataflows.runtime.snapshots import Snapshots
from tests.broker import free_port

pytestmark = pytest.mark.slow


@dataclass
class Counting(FixedPartitionedSource, StatefulSourcePartition):
    """Gives a number at each call, up to `most`. Every call is noted in `calls`."""

    most: int
    name: str = "only"
    calls: list = field(default_factory=list)

    def list_parts(self):
        return [self.name]

    def build_part(self, step_id, for_part, resume_state):
        return self

    def next_batch(self):
        if len(self.calls) == self.most:
            raise StopIteration
        self.calls.append(time.monotonic())
        return [len(self.calls)]

    def snapshot(self):
        return len(self.calls)


def flow_of(source, each=lambda item: item):
    flow = Dataflow("test")
    op.inspect("end", op.map("each", op.input("read", flow, source), each), lambda *_: None)
    return flow


# Each worker reads its own number from a source, and prints what it sees.
CLUSTER = """
    import os, socket, sys, time
    import bytewax.operators as op, psutil
    from bytewax.dataflow import Dataflow
    from bytewax.recovery import RecoveryConfig
    from bytewax.run import cli_main
    from dataflows.core.protocols import Sink
    from dataflows.runtime.failures import Failures
    from dataflows.runtime.routing import OneItem
    from dataflows.runtime.sink import PartitionedSink

    me, addresses, options = int(sys.argv[1]), sys.argv[2:], {}

    class Printing(Sink):
        def write(self, item):
            print("got", item)

    flow = Dataflow("test")
    items = op.map("me", op.input("read", flow, OneItem()), lambda _: me)
    %s
    cli_main(flow, process_id=me, addresses=addresses, **options)
"""


def on_workers(count, steps, delay=0):
    """Return what each worker printed. The first starts `delay` seconds after the others."""
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(count)]
    script = dedent(CLUSTER) % dedent(steps)

    def work(index):
        time.sleep(delay if index == 0 else 0)
        command = [sys.executable, "-c", script, str(index), *addresses]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(work, range(count)))


def test_processes_route_a_key_as_threads_do_and_a_sink_by_the_order_of_its_partitions():
    """For `routing.owner_of` and `sink.PartitionedSink`."""
    printed = on_workers(
        3,
        """
        keyed = op.key_on("key", items, lambda _: "all")
        op.stateful_map("lead", keyed, lambda _, item: (None, print("leads")))
        sink = PartitionedSink(f"worker-{2 - me}", lambda _: Printing(), Failures())
        op.output("out", op.key_on("place", items, str), sink)
        """,
    )
    assert ["leads" in lines for lines in printed] == [i == owner_of("all", 3) for i in range(3)]
    assert [[line for line in lines if "got" in line] for lines in printed] == [
        ["got 2"],
        ["got 1"],
        ["got 0"],
    ]


def test_a_source_is_built_on_links_without_keepalive_before_any_item_moves():
    """For `execution._Handshake` and `links`, which also spares a worker the pause."""
    printed = on_workers(
        2,
        """
        class Late(OneItem):
            def build(self, *arguments):
                time.sleep(me)
                (link,) = psutil.Process().net_connections("tcp4")
                connection = socket.fromfd(link.fd, socket.AF_INET, socket.SOCK_STREAM)
                print("keepalive", connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))
                return super().build(*arguments)

        sink = PartitionedSink(f"worker-{1 - me}", lambda _: Printing(), Failures())
        op.output("out", op.key_on("place", items, str), sink)
        op.input("late", flow, Late())
        """,
        delay=2,
    )
    assert printed[1][-2:] == ["keepalive 0", "got 0"]
    assert any("retrying" in line for line in printed[1])


def test_only_one_worker_may_have_the_database_and_all_need_a_folder(tmp_path):
    """For the helpers' folder in `execution.execute`."""
    init_db_dir(tmp_path, 1)
    (tmp_path / "empty").mkdir()
    steps = f"""
        options["recovery_config"] = RecoveryConfig({str(tmp_path)!r} + "/empty" * me)
        op.inspect("out", op.stateful_map("m", op.key_on("k", items, str), lambda _, i: (i, i)))
    """
    on_workers(2, steps)
    with Snapshots(tmp_path)._opened() as database:
        assert database.execute("select count(distinct state_key) from snaps").fetchone() == (2,)


def test_a_source_is_not_held_back_by_a_slow_worker():
    """For the feedback in `source`."""
    source, seen = Counting(50), []
    flow = Dataflow("test")
    # Worker 0 reads, and this key goes to worker 1.
    key = next(key for key in "abcdefgh" if owner_of(key, 2) == 1)

    def slow(_, item):
        time.sleep(0.5 * (item == 1))
        return None, seen.append(len(source.calls) - item)

    keyed = op.key_on("key", op.input("read", flow, source), lambda _: key)
    op.inspect("end", op.stateful_map("slow", keyed, slow), lambda *_: None)
    cli_main(flow, workers_per_process=2)
    assert seen[0] > 12


def test_an_error_does_not_come_out_as_itself():
    """For `failures`."""
    with pytest.raises(BaseException, match="error calling") as raised:
        cli_main(flow_of(Counting(1), lambda item: item / 0))
    assert not isinstance(raised.value, ZeroDivisionError)


def test_the_state_of_a_partition_that_is_gone_is_a_panic(tmp_path):
    """For `snapshots._ORPHANED_PARTITIONS`."""
    init_db_dir(tmp_path, 1)
    cli_main(flow_of(Counting(1, "first")), recovery_config=RecoveryConfig(tmp_path))
    with pytest.raises(BaseException, match="first"):
        cli_main(flow_of(Counting(1, "second")), recovery_config=RecoveryConfig(tmp_path))


def test_an_idle_source_is_polled_about_every_millisecond():
    """For the sleep in `source`."""

    class Idle(Counting):
        def next_batch(self):
            return super().next_batch()[:0]

        def next_awake(self):
            return None

    cli_main(flow_of(source := Idle(20)), epoch_interval=timedelta(hours=1))
    gaps = [later - earlier for earlier, later in zip(source.calls, source.calls[1:], strict=False)]
    assert min(gaps) < 0.005


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ("def write(self, _): os.kill(os.getpid(), 15)", -signal.SIGTERM),
        ("def write(self, _): 1 / 0\n    def close(self): 1 / 0", -signal.SIGABRT),
    ],
    ids=["for process.stopping_on_signals", "for the suppressed errors in sink"],
)
def test_what_kills_the_process(fault, status):
    sink = f"class Fatal(Sink):\n    {fault}\n"
    sink += 'sink = PartitionedSink("only", lambda _: Fatal(), Failures())\n'
    sink += 'op.output("out", op.key_on("k", items, str), sink)'
    script = (dedent(CLUSTER) % sink).replace(", process_id=me, addresses=addresses", "")
    done = subprocess.run([sys.executable, "-c", script, "0"], capture_output=True, timeout=60)
    assert done.returncode == status
