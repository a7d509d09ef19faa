"""Payments as processors, card networks and databases lay them out."""

import base64
import json
import random
import tomllib

import pytest

from dataflows.core.errors import OddwatchError
from dataflows.core.expressions import Expression
from dataflows.core.values import iso_time
from oddwatch.commands.init import configuration
from tests.replays import START


def payments():
    chance = random.Random(0)
    for number in range(600):
        card, shop = chance.randrange(80), chance.randrange(30)
        yield {
            "n": f"{chance.getrandbits(48):012x}",
            "epoch": START + 60 * number,
            "iso": iso_time((START + 60 * number) * 10**6),
            "cents": round(chance.lognormvariate(8, 1)),
            "currency": ("USD", "EUR", "JPY")[card % 3],
            "card": card,
            "shop": shop,
            "device": f"d{card + chance.randrange(2)}",
            "ip": f"10.0.{card}.{chance.randrange(3)}",
            "here": {"lat": chance.uniform(40, 50), "lng": chance.uniform(0, 9)},
            "fate": chance.choices(["paid", "failed", "refund"], [85, 10, 5])[0],
        }


def stripe(p):
    failed, refund = p["fate"] == "failed", p["fate"] == "refund"
    home = {"lat": 40 + p["card"] / 9, "lng": p["card"] / 9}
    card = {"fingerprint": f"f{p['card']}", "brand": "vm"[p["card"] % 2], "exp_year": 2030}
    charge = {
        "id": f"{'re' if refund else 'ch'}_{p['n']}",
        "object": "refund" if refund else "charge",
        "amount_captured": 0 if failed else p["cents"],
        "amount": p["cents"],
        "amount_refunded": 0,
        "billing_details": {"email": f"u{p['card']}@example.com", "address": home},
        "created": p["epoch"],
        "currency": p["currency"].lower(),
        "customer": f"cus_{p['card']}",
        "failure_code": "card_declined" if failed else None,
        "metadata": {"device_id": p["device"], "ip_address": p["ip"], "geo": p["here"]},
        "on_behalf_of": {"merchant": f"acct_{p['shop']}"},
        "outcome": {"type": "issuer_declined" if failed else "authorized"},
        "paid": not failed,
        "payment_method": f"pm_{p['n']}",
        "payment_method_details": {"type": "card", "card": card | {"last4": 1000 + p["card"]}},
        "status": "failed" if failed else "succeeded",
    }
    kinds = ["refund.created" if refund else f"charge.{charge['status']}"]
    kinds += ["charge.captured", "charge.updated"] * (p["fate"] == "paid" and p["shop"] < 20)
    for kind in kinds:
        event = {"id": f"evt_{p['n']}{kind}", "object": "event", "created": p["epoch"] + 1}
        yield event | {"data": {"object": charge}, "pending_webhooks": 1, "type": kind}


def adyen(p):
    card = {"alias": f"A{p['card']}", "shopperIP": p["ip"], "shopperEmail": f"u{p['card']}@a.test"}
    for code in ["REFUND"] if p["fate"] == "refund" else ["AUTHORISATION", "CAPTURE"]:
        item = {
            "additionalData": card | {"shopperReference": f"s{p['card']}"},
            "amount": {"currency": p["currency"], "value": p["cents"]},
            "eventCode": code,
            "eventDate": p["iso"],
            "merchantAccountCode": f"Shop{p['shop']}",
            "merchantReference": f"order-{p['n']}",
            "pspReference": p["n"] + code[0],
            "success": str(p["fate"] != "failed").lower(),
        }
        yield {"NotificationRequestItem": item}


def paypal(p):
    state = {"paid": "COMPLETED", "failed": "DECLINED", "refund": "REFUNDED"}[p["fate"]]
    money = {"currency_code": p["currency"], "value": f"{p['cents'] / 100:.2f}"}
    resource = {
        "id": p["n"],
        "update_time": p["iso"],
        "create_time": p["iso"],
        "status": state,
        "amount": money,
        "seller_receivable_breakdown": {"gross_amount": money},
        "payee": {"merchant_id": f"M{p['shop']}"},
        "payer": {"payer_id": f"P{p['card']}", "email_address": f"u{p['card']}@example.com"},
    }
    yield {"id": f"WH-{p['n']}", "event_type": f"PAYMENT.CAPTURE.{state}", "resource": resource}


def iso_8583(p):
    elements = {
        "de2": f"4000{p['card']:012}",
        "de3": "200000" if p["fate"] == "refund" else "000000",
        "de4": f"{p['cents']:012}",
        "de11": f"{p['epoch'] // 60 % 10**6:06}",
        "de37": p["n"],
        "de39": "51" if p["fate"] == "failed" else "00",
        "de41": f"T{p['shop']:07}",
        "de49": {"USD": "840", "EUR": "978", "JPY": "392"}[p["currency"]],
    }
    yield {"mti": "0100", "timestamp": p["iso"]} | elements | {"de39": None}
    yield {"mti": "0110", "timestamp": p["iso"]} | elements


def debezium(p):
    amount = base64.b64encode(p["cents"].to_bytes(3)).decode()
    row = {"id": p["n"], "updated_at": p["epoch"] * 1000, "created_at": p["epoch"] * 1000}
    row |= {"merchant_id": p["shop"], "card_id": p["card"], "amount": amount}
    row |= {"currency": p["currency"], "status": "pending"}
    yield {"before": None, "after": row, "op": "c", "source": {"ts_ms": 1}}
    yield {"before": row, "after": row | {"status": p["fate"]}, "op": "u", "source": {"ts_ms": 1}}


CHARGE, ITEM = "data.object", "NotificationRequestItem"
EXPECTED = {
    stripe: {
        "id": f"{CHARGE}.id",
        "time": "created",
        "amount": f"{CHARGE}.amount",
        "currency": f"{CHARGE}.currency",
        "minor_units": True,
        "keep": 'type not in ["charge.captured", "charge.updated"]',
        "refund": 'type == "refund.created"',
        "declined": f'{CHARGE}.status == "failed"',
        "location": [f"{CHARGE}.metadata.geo.lat", f"{CHARGE}.metadata.geo.lng"],
        "entities": [
            f"{CHARGE}.payment_method_details.card.fingerprint",
            f"{CHARGE}.on_behalf_of.merchant",
            f"{CHARGE}.metadata.device_id",
            f"{CHARGE}.metadata.ip_address",
            f"{CHARGE}.billing_details.email",
        ],
        "categories": [f"{CHARGE}.payment_method_details.card.brand"],
    },
    adyen: {
        "id": f"{ITEM}.pspReference",
        "time": f"{ITEM}.eventDate",
        "amount": f"{ITEM}.amount.value",
        "currency": f"{ITEM}.amount.currency",
        "minor_units": True,
        "keep": f'{ITEM}.eventCode != "CAPTURE"',
        "refund": f'{ITEM}.eventCode == "REFUND"',
        "declined": f'{ITEM}.success == "false"',
        "entities": [
            f"{ITEM}.additionalData.alias",
            f"{ITEM}.merchantAccountCode",
            f"{ITEM}.additionalData.shopperIP",
            f"{ITEM}.additionalData.shopperEmail",
            f"{ITEM}.additionalData.shopperReference",
        ],
    },
    paypal: {
        "id": "resource.id",
        "time": "resource.create_time",
        "amount": "resource.amount.value",
        "currency": "resource.amount.currency_code",
        "refund": 'event_type == "PAYMENT.CAPTURE.REFUNDED"',
        "declined": 'resource.status == "DECLINED"',
        "entities": [
            "resource.payer.payer_id",
            "resource.payee.merchant_id",
            "resource.payer.email_address",
        ],
    },
    iso_8583: {
        "id": "de37",
        "time": "timestamp",
        "amount": "de4",
        "currency": "de49",
        "minor_units": True,
        "keep": 'mti != "0100"',
        "refund": 'de3 == "200000"',
        "declined": 'de39 != "00"',
        "entities": ["de2", "de41"],
    },
    debezium: {
        "id": "id",
        "time": "created_at",
        "amount": "amount",
        "currency": "currency",
        "declined": 'status == "failed"',
        "entities": ["card_id", "merchant_id"],
    },
}


def written(folder, layout):
    lines = (json.dumps(event) for payment in payments() for event in layout(payment))
    (path := folder / "events.jsonl").write_text("\n".join(lines))
    return path


@pytest.mark.parametrize("layout", EXPECTED)
def test_init_finds_the_roles(tmp_path, layout):
    (config := tmp_path / "given.toml").write_text("input.decimal_scale = 2" * (layout is debezium))
    printed = tomllib.loads(configuration(str(written(tmp_path, layout)), config))
    assert {key: value for key, value in printed["events"].items() if value} == EXPECTED[layout]
    assert printed["input"].get("change_feed", False) == (layout is debezium)
    assert Expression(printed["events"]["declined"], "truth").names


def test_a_decimal_of_unknown_scale_stops_a_replay(replay, tmp_path):
    with pytest.raises(OddwatchError, match=r"'amount' is .* input.decimal_scale"):
        replay(written(tmp_path, debezium))


def test_it_says_what_it_did_not_find(tmp_path, capsys):
    configuration(str(written(tmp_path, lambda p: [{"a": {"x": p["cents"] / 7}}])), None)
    said = capsys.readouterr().err
    assert "Found no amount" in said
    assert "Found no entity" in said
