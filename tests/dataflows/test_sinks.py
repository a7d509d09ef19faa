"""The webhook, PostgreSQL and the file of alerts, when they are slow, down or cut short."""

import json
import threading
import time
from contextlib import closing
from email.utils import formatdate
from pathlib import Path
from types import SimpleNamespace

import pytest

from dataflows.alerts.records import new_alert
from dataflows.core.errors import OddwatchError
from dataflows.core.health import Health
from dataflows.core.stop import StopRequest
from dataflows.settings.operation import PostgresSettings, StateSettings, WebhookSettings
from dataflows.sinks.json_lines import AlertLog
from dataflows.sinks.outbox import Backoff, Outbox
from dataflows.sinks.postgres import Postgres
from dataflows.sinks.webhook import Webhook
from tests.broker import PASSWORD, wait_for

BRISK = Backoff(first=0.01, longest=0.1)


def raised(numbers, **content):
    return SimpleNamespace(alerts=[new_alert("event", str(n), **content) for n in numbers])


def ids(*outcomes):
    return {alert["alert_id"] for outcome in outcomes for alert in outcome.alerts}


@pytest.fixture
def health():
    return Health()


@pytest.fixture
def outbox(tmp_path, health):
    state = StateSettings(directory=tmp_path, outbox_megabytes=1)

    def opened(destination, backoff=BRISK):
        return closing(Outbox(destination, state, health, StopRequest(), backoff))

    return opened


def test_a_webhook_gets_each_alert_in_order_in_spite_of_failures(web, outbox, health, caplog):
    replies = iter(
        [(500, {}), (302, {}, {"Location": "/elsewhere"}), (429, {}, {"Retry-After": "0"})]
    )
    web.answer = lambda _: next(replies, (200, {}))
    settings = WebhookSettings(
        url=f"{web.url}/hunter2", headers={"Authorization": "Bearer x"}, least_severity="high"
    )
    with outbox(Webhook(settings)) as box:
        box.write(raised([99]))
        box.write(high := raised(range(5), severity="high"))
        wait_for(lambda: web.alert_ids() == ids(high))
    assert [json.loads(request.body) for request in web.requests[3:]] == high.alerts
    assert {r.headers["Idempotency-Key"] for r in web.requests[:4]} == {high.alerts[0]["alert_id"]}
    assert {(r.path, r.headers["Authorization"]) for r in web.requests} == {
        ("/hunter2", "Bearer x")
    }
    assert vars(health.sinks["webhook"]) == {
        "waiting": 0,
        "parked": 0,
        "delivered": 5,
        "failures": 3,
        "problem": None,
    }
    assert "HTTP 500" in caplog.text
    assert "hunter2" not in caplog.text


def test_a_refused_alert_is_kept_but_holds_up_no_other(web, outbox):
    web.answer = lambda request: (422 if b"odd" in request.body else 200, {})
    with outbox(Webhook(WebhookSettings(url=web.url))) as box:
        box.write(odd := raised([0], message="odd"))
        box.write(others := raised([1, 2]))
        wait_for(lambda: web.alert_ids() == ids(others))
    web.answer = lambda _: (200, {})
    with outbox(Webhook(WebhookSettings(url=web.url))):
        wait_for(lambda: web.alert_ids() == ids(odd, others))


@pytest.mark.parametrize("status", [400, 401])
def test_a_webhook_that_refuses_everything_gets_pauses_and_stops_nothing(
    web, outbox, health, status
):
    web.answer = lambda _: (status, {})
    outcomes = [raised(range(n, n + 10), message="x" * 10_000) for n in range(0, 300, 10)]
    with outbox(Webhook(WebhookSettings(url=web.url)), Backoff(first=600, longest=600)) as box:
        for outcome in outcomes:  # three times what the outbox has room for
            box.write(outcome)
        assert len(web.requests) <= 4
        assert health.sinks["webhook"].parked > 150
    web.answer = lambda _: (200, {})
    with outbox(Webhook(WebhookSettings(url=web.url))):
        wait_for(lambda: web.alert_ids() == ids(*outcomes))


def test_retry_after_may_be_a_date(web, outbox):
    allowed, times = int(time.time()) + 3, []

    def answer(_):
        times.append(time.time())
        asked = {"Retry-After": formatdate(allowed, usegmt=True)}
        return (429, {}, asked) if len(times) == 1 else (200, {})

    web.answer = answer
    with outbox(Webhook(WebhookSettings(url=web.url))) as box:
        box.write(raised([1]))
        wait_for(web.alert_ids)
    assert times[1] > allowed - 0.1


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"x" * 5000)])
def test_a_lost_outbox_is_not_taken_for_an_empty_one(web, tmp_path, health, damage):
    hook, state = Webhook(WebhookSettings(url=web.url)), StateSettings(directory=tmp_path)
    (tmp_path / "outbox").mkdir()
    (path := tmp_path / "outbox" / "webhook.sqlite3").touch()
    damage(path)
    with pytest.raises(OddwatchError, match=r"webhook\.sqlite3 is .*--accept-gap"):
        Outbox(hook, state, health, StopRequest(), must_exist=True)


def test_a_full_outbox_makes_the_flow_wait_and_loses_nothing(web, outbox, health):
    awake = threading.Event()
    web.answer = lambda _: (200 if awake.wait(60) else 500, {})
    outcomes = [raised([n], message="x" * 100_000) for n in range(30)]
    with outbox(Webhook(WebhookSettings(url=web.url))) as box:
        (flow := threading.Thread(target=lambda: list(map(box.write, outcomes)))).start()
        wait_for(lambda: health.obstacles == ["waiting for the webhook sink to make room"])
        assert health.sinks["webhook"].waiting == 10
        awake.set()
        flow.join()
        wait_for(lambda: web.alert_ids() == ids(*outcomes))


def test_postgres_holds_each_alert_once_across_an_outage_and_a_restart(postgres, outbox, health):
    settings = PostgresSettings(url=postgres.url, password=PASSWORD)
    hostile = "'); drop table oddwatch_alerts; -- %s \0 \\u0000 \U0001f4b3"
    with outbox(Postgres(settings)) as box:
        box.write(first := raised(range(600), message=hostile, time="0001-01-01T00:00:00Z"))
        wait_for(lambda: postgres.alert_ids() == ids(first))
        postgres.stop()
        box.write(second := raised(range(590, 700)))
        wait_for(lambda: health.warnings)
    postgres.start()
    with outbox(Postgres(settings)):
        wait_for(lambda: postgres.alert_ids() == ids(first, second))
    stored = postgres.query("select message, count(*) from oddwatch_alerts group by 1 order by 2")
    assert stored == [("", 100), (hostile.replace("\0", "\ufffd"), 600)]


@pytest.mark.parametrize(
    ("encoding", "stored"), [("LATIN1", r"café 5 \u20ac"), ("SQL_ASCII", "café 5 €")]
)
def test_a_database_that_is_not_utf_8(postgres, outbox, health, encoding, stored):
    name = encoding.lower()
    postgres.query(f"create database {name} encoding '{encoding}' template template0")
    url = f"{postgres.url.rpartition('/')[0]}/{name}"
    with outbox(Postgres(PostgresSettings(url=url, password=PASSWORD))) as box:
        box.write(raised([1], message="café 5 €"))
        wait_for(lambda: health.sinks["postgres"].delivered)
    login = {"dbname": name, "client_encoding": "UTF8"}
    assert postgres.query("select message from oddwatch_alerts", **login) == [(stored,)]


def test_a_row_that_postgres_refuses_is_parked_and_the_others_arrive(
    postgres, outbox, health, caplog
):
    with outbox(Postgres(PostgresSettings(url=postgres.url, password=PASSWORD))) as box:
        box.write(first := raised([0]))
        wait_for(postgres.alert_ids)
        postgres.query("alter table oddwatch_alerts add check (message <> 'hunter2')")
        others, odd = raised(range(2, 400)), raised([1], message="hunter2")
        box.write(SimpleNamespace(alerts=[*others.alerts[:77], *odd.alerts, *others.alerts[77:]]))
        wait_for(lambda: postgres.alert_ids() == ids(first, others))
    assert health.sinks["postgres"].parked == 1
    assert "hunter2" not in caplog.text


def test_a_wrong_password_is_reported_without_it(postgres, outbox, health):
    with outbox(Postgres(PostgresSettings(url=postgres.url, password="hunter2"))) as box:
        box.write(raised([1]))
        (warning,) = wait_for(lambda: health.warnings)
    assert "password authentication failed" in warning
    assert "hunter2" not in warning


@pytest.mark.parametrize(
    "make",
    [
        lambda: Postgres(PostgresSettings(url="hunter2@host/alerts")),
        lambda: Webhook(WebhookSettings(url="host/hunter2")),
        lambda: Webhook(WebhookSettings(url="http://127.0.0.1", headers={"A": "hunter2\r\nB: c"})),
    ],
)
def test_a_bad_address_or_header_is_refused_at_once_and_not_quoted(make):
    with pytest.raises(OddwatchError) as error:
        make()
    assert "hunter2" not in str(error.value)


def test_the_file_is_whole_wherever_a_crash_cut_it(tmp_path):
    path, outcome = tmp_path / "alerts.jsonl", raised(range(2))
    with closing(AlertLog(path, None)) as log:
        log.write(outcome)
    whole = path.read_bytes()
    for cut in range(len(whole)):
        path.write_bytes(whole[:cut])
        with closing(AlertLog(path, None)) as log:
            log.write(outcome)
        assert path.read_bytes() == whole


def test_the_file_is_private_and_is_opened_again_after_a_rotation(tmp_path):
    path, first, second = tmp_path / "alerts.jsonl", raised([1]), raised([2])
    with closing(AlertLog(path, None)) as log:
        log.write(first)
        rotated = path.rename(tmp_path / "alerts.jsonl.1")
        log.write(second)
    assert [json.loads(own.read_text()) for own in (rotated, path)] == first.alerts + second.alerts
    assert {own.stat().st_mode & 0o077 for own in (rotated, path)} == {0}
