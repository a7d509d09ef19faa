import numpy as np
import pandas as pd
import pytest

from dataflows.core.errors import OddwatchError
from dataflows.core.fields import Fields
from oddwatch.inputs.inference import infer_fields
from tests.replays import START

ROWS = 500
RANDOM = np.random.default_rng(0)
SERIAL, REPEATING = np.arange(ROWS), RANDOM.integers(40, size=ROWS)
MEASURE, RARE = RANDOM.lognormal(size=ROWS), (RANDOM.random(ROWS) < 0.02).astype(int)


def part_of(name, values):
    records = pd.DataFrame({name: values, "other": MEASURE}).to_dict("records")
    fields = infer_fields(records, Fields()).fields
    parts = [part for part, names in fields if names == name or (name,) == (names or ())[:1]]
    return parts[0] if parts else None


@pytest.mark.parametrize(
    ("name", "values", "part"),
    [
        *((name, SERIAL, "id") for name in ("id", "TRANSACTION_ID", "txnId", "eventid", "uuid")),
        *((name, SERIAL, None) for name in ("PolicyNumber", "order_id", "Unnamed: 0", "n", "")),
        ("stamp", RANDOM.integers(10**11, 10**12, ROWS), None),
        ("id", REPEATING, None),
        *(
            (name, REPEATING, "entities")
            for name in ("card", "CUSTOMER_ID", "VendorNum", "site_id")
        ),
        ("card_id", SERIAL, "entities"),
        *((name, RARE, None) for name in ("label", "Class", "isFraud", "y", "confirmed")),
        *((name, REPEATING, None) for name in ("TX_FRAUD_SCENARIO", "class", "y", "is_fraud")),
        ("FraudFound", np.where(RARE, "Yes", "No"), None),
        ("is_bad", RARE * 0, None),
        ("y", MEASURE, "numbers"),
        *((name, START + SERIAL, "time") for name in ("ts", "created_at", "Time")),
        ("when", [f"2024-01-{1 + i // 20:02}" for i in SERIAL], "time"),
        *((name, MEASURE, "numbers") for name in ("response_time", "time", "customer_age")),
        ("num_items", REPEATING, "numbers"),
        *((name, MEASURE, "amount") for name in ("TX_AMOUNT", "amt", "price")),
        ("mcc", 5000 + REPEATING, "categories"),
        ("merchant_category", [f"k{n}" for n in REPEATING], "categories"),
        ("G/L Account", np.where(RARE, "*****", 2010 + REPEATING), "categories"),
        ("posted to", np.array([2010, 2080, 4310, 6570])[REPEATING % 4], "categories"),
        ("deposit", np.array([1000, 1500, 2500, 5000])[REPEATING % 4], "numbers"),
        ("To Bank", 300 * REPEATING, "categories"),
        ("doc", 700_000 + 400 * SERIAL + 50 * REPEATING, None),
        ("running balance", MEASURE.cumsum(), None),
        ("fiscal_year", 2000 + REPEATING, None),
        ("count_per_day", REPEATING, "numbers"),
        ("seen", START + 999 * REPEATING, None),
        ("Insp", np.where(RARE, "fraud", "unknown"), None),
        ("Disputed Amount", MEASURE, None),
        ("Discount Amount", MEASURE, "numbers"),
        ("MCH.MERCHANT NAME", [f"shop {n}" for n in REPEATING], "entities"),
        ("device", np.where(REPEATING > 9, "mobile", "desktop"), "categories"),
        ("mid", REPEATING, "entities"),
        ("mid", MEASURE, "numbers"),
        ("items_in_store", REPEATING, "numbers"),
        ("product", [f"PEN{n:03}" for n in REPEATING], "categories"),
        ("signup_time", START + SERIAL, None),
        ("note", [f"text {n}" for n in SERIAL], None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_part_of_a_field(name, values, part):
    assert part_of(name, values) == part


def test_the_payer_comes_first_and_a_named_label_is_left_alone():
    table = pd.DataFrame({"merchant": REPEATING, "card": REPEATING, "outcome": MEASURE})
    fields = infer_fields(table.to_dict("records"), Fields(), label="outcome").fields
    assert fields == Fields(entities=("card", "merchant"))


def inferred(**columns):
    return infer_fields(pd.DataFrame(columns).to_dict("records"), Fields())


def test_parts_and_copies_are_not_the_amount():
    found = inferred(
        tax_amount=MEASURE / 5, converted_amount=MEASURE * 1.1, total=MEASURE, card=REPEATING
    )
    assert found.fields == Fields(amount="total", numbers=("tax_amount",), entities=("card",))


def test_a_sum_in_a_bare_table_stays_beside_its_parts():
    found = inferred(net=MEASURE, tax=MEASURE[::-1], gross=MEASURE + MEASURE[::-1])
    assert found.fields == Fields(numbers=("net", "tax", "gross"))


@pytest.mark.parametrize(
    ("columns", "doubt"),
    [
        ({"invoice_amount": MEASURE, "claim_amount": MEASURE[::-1]}, "set events.amount"),
        ({"amount": [f"{n} beans" for n in SERIAL], "x": MEASURE}, "cannot be read"),
        ({"ship_date": START + REPEATING, "claim_date": START - REPEATING}, "set events.time"),
    ],
)
def test_a_doubtful_amount_or_time_stops_a_replay(replay, columns, doubt):
    with pytest.raises(OddwatchError, match=doubt):
        replay(pd.DataFrame(columns))
