import numpy as np
import pandas as pd
import pytest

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
