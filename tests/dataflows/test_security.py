"""Logging in to Apache Kafka."""

import base64
import json
import time

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from dataflows.core.errors import OddwatchError
from tests.broker import PASSWORD, USER, free_port, wait_for
from tests.replays import as_messages, payments


def tls(server, protocol="SSL"):
    return {"security.protocol": protocol, "ssl.ca.location": server.folder / "broker.crt"}


def mutual(server):
    files = {"certificate": "client.crt", "key": "client.key"}
    return tls(server) | {f"ssl.{k}.location": server.folder / name for k, name in files.items()}


def sasl(server, mechanism, password=PASSWORD):
    login = {"sasl.mechanism": mechanism, "sasl.username": USER, "sasl.password": password}
    return tls(server, "SASL_SSL") | login


def unsigned_token():
    now = int(time.time())
    parts = {"alg": "none"}, {"sub": USER, "iat": now, "exp": now + 600}
    return "".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "."
        for part in parts
    )


@pytest.fixture(scope="module")
def topic(broker):
    broker.send(name := broker.topic(), [(0, message) for message in as_messages(payments(10))])
    return name


@pytest.fixture
def read(server, topic, replay):
    def read(listener, options):
        address = server.addresses.get(listener, listener)
        return replay(f"kafka://{address}/{topic}", kafka={"options": options}).summary["read"]

    return read


def test_mutual_tls(server, read):
    assert read("SSL", mutual(server)) == 10


def test_sasl_plain_with_the_password_in_the_environment(server, read, monkeypatch):
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
    assert read("SASL_SSL", sasl(server, "PLAIN", {"env": "KAFKA_PASSWORD"})) == 10


def test_a_replay_needs_no_right_to_a_group(server, broker, topic, replay):
    user, denied = f"User:{USER}", (AclOperation.ALL, AclPermissionType.DENY)
    rule = AclBinding(ResourceType.GROUP, "barred", ResourcePatternType.LITERAL, user, "*", *denied)
    broker.admin.create_acls([rule])[rule].result()
    kafka = {"group": "barred", "options": sasl(server, "PLAIN")}
    results = replay(f"kafka://{server.addresses['SASL_SSL']}/{topic}", kafka=kafka)
    assert results.summary["read"] == 10


def test_oauth_with_a_token_endpoint(server, read, web):
    web.answer = lambda _: (200, {"access_token": unsigned_token()})
    oauth = {
        "method": "oidc",
        "client.id": USER,
        "client.secret": PASSWORD,
        "token.endpoint.url": web.url,
    }
    options = {f"sasl.oauthbearer.{key}": value for key, value in oauth.items()}
    options |= tls(server, "SASL_SSL") | {"sasl.mechanism": "OAUTHBEARER"}
    assert read("SASL_SSL", options) == 10
    assert b"client_credentials" in web.requests[0].body


def test_a_whole_run_over_scram_with_the_password_in_a_file(server, live):
    (live.folder / "password").write_text(PASSWORD + "\r\n")
    options = sasl(server, "SCRAM-SHA-512", {"file": "password"})
    live.configure(brokers=server.addresses["SASL_SSL"], options=options)
    live.send([*as_messages(payments(1500)), b"broken"])
    live.start()
    wait_for(lambda: live.committed() == 1501)
    assert live.alerts()
    assert live.broker.read(live.dead_topic)
    assert PASSWORD not in live.exposition() + live.stop()


@pytest.mark.parametrize(
    ("listener", "options", "reason"),
    [
        ("SASL_SSL", lambda s: sasl(s, "SCRAM-SHA-512", "hunter2"), "invalid credentials"),
        ("SASL_SSL", lambda s: sasl(s, "PLAIN", "hunter2"), "Invalid username or password"),
        ("SASL_SSL", lambda s: sasl(s, "PLAIN", {"env": "UNSET"}), "UNSET is missing or empty"),
        ("SSL", lambda _: {"security.protocol": "SSL"}, "certificate verify failed"),
        ("SSL", tls, "certificate"),
        ("SSL", lambda _: {}, "SSL|security.protocol"),
        ("SSL", lambda _: {"sasl.pasword": "hunter2"}, "No such configuration property"),
        ("SSL", lambda _: {"security.protocol": "hunter2"}, "'security.protocol' has a value"),
        ("SSL", lambda _: {"debug": "all,hunter2"}, "'debug' has a value"),
        (None, lambda _: {}, "Connection refused"),
    ],
)
def test_a_failed_login_gives_the_reason_and_no_secret(
    server, read, caplog, monkeypatch, listener, options, reason
):
    monkeypatch.setattr("dataflows.sources.kafka.clients.TIMEOUT", 2)
    with pytest.raises(OddwatchError, match=reason) as raised:
        read(listener or f"127.0.0.1:{free_port()}", options(server))
    assert "hunter2" not in str(raised.value) + caplog.text
