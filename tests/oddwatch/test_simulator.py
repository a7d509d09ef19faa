"""The simulator's payments form has the properties that its manual states."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from oddwatch.commands.simulate import _flattened, simulate
from oddwatch.simulator.traffic import Scenario, traffic

KINDS = {"card_enumeration", "device_with_many_cards", "impossible_travel", "mule_fan_in"}
KINDS |= {"mule_fan_out", "big_ticket", "card_testing", "takeover"}


def table(**options):
    return pa.concat_tables(traffic(Scenario(form="payments", **options)))


def write(target, scenario, config=None, labels=False):
    simulate(scenario, str(target), config, rate=None, labels=labels, resume=False, overwrite=False)


@pytest.fixture(scope="module")
def events():
    flat = _flattened(table(events=200_000))
    return {name.removeprefix("data.object."): flat[name].to_numpy() for name in flat.column_names}


def where(events, chosen):
    return {name: column[chosen] for name, column in events.items()}


def charges(events):
    return where(events, np.isin(events["type"], ["charge.succeeded", "charge.failed"]))


def episodes(events, kind):
    frauds = where(events, events["fraud_kind"] == kind)
    return [where(frauds, frauds["fraud_episode"] == n) for n in set(frauds["fraud_episode"])]


def journeys(events):
    """The charges that are over 100 km from their card's previous one, and the speeds in km/h."""
    rows = where(events, events["card.fingerprint"].astype(str).argsort(kind="stable"))
    north, east = np.radians(rows["location.latitude"]), np.radians(rows["location.longitude"])
    points = np.array([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])
    distance = 2 * 6371 * np.arcsin(np.linalg.norm(np.diff(points), axis=0) / 2)
    far = (distance > 100) & (rows["card.fingerprint"][1:] == rows["card.fingerprint"][:-1])
    hours = np.maximum(np.diff(rows["created"]), 1) / 3600
    return where(rows, np.append(False, far)), (distance / hours)[far]


def test_events_are_in_time_order_with_unique_ids(events):
    assert (np.diff(events["created"]) >= 0).all()
    ids = events["id"][events["type"] != "charge.updated"]
    assert len(set(ids)) == len(ids)
    assert len(set(table(events=5000)["id"].to_pylist())) == 5000


def test_the_seed_decides_the_traffic():
    assert table(events=15_000) == table(events=15_000) != table(events=15_000, seed=1)


def test_the_flat_form_is_the_default():
    assert next(traffic(Scenario())).column_names[:3] == ["id", "time", "card"]


def test_every_kind_of_fraud_is_present_and_rare(events):
    assert 0.003 < events["fraud"].mean() < 0.006
    assert set(events["fraud_kind"]) == {*KINDS, None}
    assert min(len(episodes(events, kind)) for kind in KINDS) >= 10
    assert not table(events=40_000, fraud=False)["fraud"].to_numpy().any()


def test_genuine_shares(events):
    genuine = where(events, events["fraud"] == 0)
    for kind in ("charge.failed", "charge.updated", "refund.created"):
        assert 0.01 < (genuine["type"] == kind).mean() < 0.05
    eur, usd, jpy = (genuine["amount"][genuine["currency"] == c] for c in ("eur", "usd", "jpy"))
    assert len(eur) > len(usd) > len(jpy) > 10_000
    assert all(2000 < np.median(amounts) < 6000 for amounts in (eur, usd, jpy))
    assert np.log(usd).std() > np.log(eur).std()


def test_updates_repeat_and_refunds_return_an_earlier_charge(events):
    paid = {}
    for kind, name, charge, amount in zip(
        *(events[name] for name in ("type", "id", "charge", "amount")), strict=True
    ):
        if kind == "charge.succeeded":
            paid[name] = amount
        elif kind == "charge.updated":
            assert amount == paid[name]
        elif kind == "refund.created":
            assert 0 < amount <= paid[charge]


def test_only_fraud_travels_faster_than_an_airliner(events):
    rows = charges(events)
    arrivals, speed = journeys(where(rows, rows["fraud"] == 0))
    assert 500 < speed.max() < 900
    assert ((arrivals["card.country"] == "DE") & (arrivals["currency"] == "jpy")).sum() > 5
    arrivals, speed = journeys(rows)
    fast = where(arrivals, (speed > 1400) & (arrivals["fraud_kind"] == "impossible_travel"))
    assert len(set(fast["fraud_episode"])) == len(episodes(events, "impossible_travel"))


def test_families_share_devices_and_people_have_several(events):
    rows = where(events, (events["fraud"] == 0) & pa.array(events["device_id"]).is_valid())
    pairs = np.array(list(set(zip(rows["device_id"], rows["email"], strict=True))))
    people, devices = (np.unique(column, return_counts=True)[1] for column in pairs.T)
    assert set(people) == {1, 2, 3, 4}
    assert (devices >= 2).sum() > 500


def test_one_sale_day_and_local_hours(events):
    daily = np.bincount((events["created"] - events["created"][0]) // 86400)
    second, first = np.sort(daily / np.median(daily))[-2:]
    assert 1.15 < second < 1.5 < 2.2 < first < 2.8
    for country, offset in (("JP", 9), ("DE", 1)):
        hour = (events["created"][events["location.country"] == country] // 3600 + offset) % 24
        assert 12 <= np.bincount(hour).argmax() <= 15


@pytest.mark.parametrize(
    ("kind", "one", "many"),
    [
        ("card_enumeration", "merchant.id", "card.fingerprint"),
        ("device_with_many_cards", "device_id", "card.fingerprint"),
        ("mule_fan_in", "merchant.id", "card.fingerprint"),
        ("mule_fan_out", "card.fingerprint", "merchant.id"),
    ],
)
def test_episodes_join_one_to_many(events, kind, one, many):
    found = episodes(events, kind)
    assert {len(set(episode[one])) for episode in found} == {1}
    assert np.median([len(set(episode[many])) for episode in found]) >= 5


def test_files_hold_the_same_events_and_every_declared_field(tmp_path):
    scenario = Scenario(2000, cards=10, merchants=20, form="payments")
    for name in ("a.jsonl", "a.parquet", "a.csv"):
        write(tmp_path / name, scenario)
    nested = pyarrow.parquet.read_table(tmp_path / "a.parquet")
    lines = (tmp_path / "a.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == nested.to_pylist()
    flat, fields = pyarrow.csv.read_csv(tmp_path / "a.csv"), scenario.fields
    assert flat[fields.amount] == _flattened(nested)[fields.amount]
    assert {*fields.names, fields.currency, *fields.location, *fields.show} < {*flat.column_names}


def test_a_topic_gets_labels_by_charge_id(broker, tmp_path):
    topic, labels = broker.topic(2), broker.topic()
    (config := tmp_path / "config.toml").write_text(f'[labels]\ntopic = "{labels}"')
    write(f"kafka://{broker.address}/{topic}", Scenario(20_000, form="payments"), config, True)
    sent = list(map(json.loads, broker.read(topic)))
    frauds = {event["data"]["object"]["id"] for event in sent if event["fraud"]}
    assert len(sent) == 20_000
    assert {json.loads(label)["id"] for label in broker.read(labels)} == frauds != set()
