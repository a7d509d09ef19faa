"""The events that the speed benchmarks use: the handbook's, or simulated ones in their shape."""

from pathlib import Path

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from oddwatch.simulator.traffic import Scenario, traffic

CONFIGURATION = """
[events]
id = "TRANSACTION_ID"
time = "TX_DATETIME"
amount = "TX_AMOUNT"
entities = ["CUSTOMER_ID", "TERMINAL_ID"]
"""
LABEL = "TX_FRAUD"
LEARNING = f'{CONFIGURATION}[labels]\ncolumn = "{LABEL}"\ndelay = "7d"\n'
_COLUMNS = ["TRANSACTION_ID", "TX_DATETIME", "CUSTOMER_ID", "TERMINAL_ID", "TX_AMOUNT", LABEL]


def table(data: Path) -> pa.Table:
    handbook = data / "handbook.parquet"
    if not handbook.exists():
        print(f"{handbook} is absent, so the events are simulated.")
        days = traffic(Scenario(events=1_750_000, cards=5000, merchants=10_000))
        simulated = pa.concat_tables(days).select(
            ["id", "time", "card", "merchant", "amount", "fraud"]
        )
        return simulated.rename_columns(_COLUMNS)
    events = pyarrow.parquet.read_table(handbook, columns=_COLUMNS)
    times = pc.strftime(events["TX_DATETIME"].cast(pa.timestamp("s")), "%Y-%m-%dT%H:%M:%S")
    return events.set_column(1, "TX_DATETIME", times)


def messages(events: pa.Table) -> list[bytes]:
    return [orjson.dumps(row) for batch in events.to_batches(50_000) for row in batch.to_pylist()]
