"""Traffic whose fraud only labels can teach."""

import numpy as np

from tests.replays import PAYMENT_FIELDS, payments

FIELDS = PAYMENT_FIELDS | {"numbers": ["x"], "categories": ["country"]}
COLUMN = {"column": "fraud", "delay": "1d"}
DAY = 1440  # events


def labelled(rows, seed=0):
    """Four in five payments from one country with an `x` just above average are fraud."""
    random = np.random.default_rng(seed + 1)
    table = payments(rows, seed, cards=300).assign(x=random.normal(size=rows))
    table["country"] = random.choice(["DE", "FR", "NL", "ES", "IT"], rows)
    suspect = (table["country"] == "NL") & table["x"].between(0.2, 0.6)
    return table.assign(fraud=(suspect & (random.random(rows) < 0.8)).astype(int))


def label_file(folder, labels):
    """`labels` are (id, label, time) tuples."""
    (path := folder / "labels.csv").write_text(
        "id,label,time\n" + "".join(f"{i},{label},{time}\n" for i, label, time in labels)
    )
    return {"file": str(path), "time_field": "time"}
