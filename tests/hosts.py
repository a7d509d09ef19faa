"""Two hosts, as network namespaces of their own, and a link between them that is cut.

Run it in a new namespace: unshare --map-root-user --net python -m tests.hosts
"""

import subprocess
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from oddwatch.simulator.traffic import FIELDS
from tests import faults
from tests.broker import running_broker, wait_for
from tests.live import Live
from tests.replays import COMMAND, Replayer

LEAD, HELPER = "192.0.2.1", "192.0.2.2"
EVENTS = 60_000
SECTIONS = {"alerts": {"rate": 0.002, "file": "alerts.jsonl"}, "flow": {"batch_size": 1000}}


def ip(command, inside=()):
    subprocess.run([*inside, "ip", *command.split()], check=True)


def started(stack, command, **options):
    process = stack.enter_context(subprocess.Popen(command, **options))
    stack.callback(process.kill)
    return process


def second_host(stack):
    """Returns what to put before a command, so that it runs there."""
    host = started(stack, ["unshare", "--net", "sleep", "infinity"])
    space = Path(f"/proc/{host.pid}/ns/net")
    wait_for(lambda: space.readlink() != Path("/proc/self/ns/net").readlink())
    inside = ["nsenter", f"--net={space}"]
    ip(f"link add near type veth peer name far netns {host.pid}")
    for where, device, address in (((), "near", LEAD), (inside, "far", HELPER)):
        ip(f"address add {address}/24 dev {device}", where)
        ip(f"link set {device} up", where)
        ip("link set lo up", where)
    return inside


def across_a_cut_link(stack, folder):
    inside = second_host(stack)
    live = stack.enter_context(closing(Live(stack.enter_context(running_broker(LEAD)), folder, 6)))
    cluster = {"cluster": {"workers": [f"{LEAD}:2101", f"{HELPER}:2101"]}}
    live.configure(FIELDS.model_dump(), "300ms", SECTIONS | cluster)
    live.produce(messages := faults.workload(EVENTS))
    command = [*inside, *COMMAND, "run", "--config", live.config, "--host", HELPER]
    helper = started(stack, command, stderr=subprocess.DEVNULL)
    live.start("--host", LEAD)

    wait_for(lambda: live.metric("events_total") > EVENTS / 4)
    ip("link set near down")
    assert live.metric("events_total") < len(messages)
    wait_for(lambda: live.metric("restarts_total") == 1)
    assert live.health("readyz") == (503, ["waiting for the other workers"])
    ip("link set near up")
    wait_for(lambda: live.metric("ready") == 1 and live.committed() == live.sent, 120)
    helper.terminate()
    live.stop()
    assert helper.wait(10) == 0

    assert faults.tally(live) == (EVENTS, sum(own == b"{broken" for _, own in messages))
    source = f"kafka://{live.broker.address}/{live.topic}"
    alone = Replayer(folder)(source, events=FIELDS.model_dump(), **SECTIONS).of_kind("event")
    assert [alert for alert in live.filed() if alert["kind"] == "event"] == alone
    return len(alone)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, ExitStack() as whole:
        print(f"{across_a_cut_link(whole, Path(name))} alerts, the same as on one worker")
