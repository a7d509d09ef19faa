"""Replays a table, and lines its scores up with its rows."""

import json
import tempfile
from pathlib import Path

import pandas as pd

from oddwatch.commands.replay import replay
from oddwatch.replay.request import ReplayRequest


def replayed(table: pd.DataFrame, configuration: str = "") -> pd.DataFrame:
    """`scores.parquet` under the table's index, and whether each row raised an alert."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table.to_parquet(source := folder / "events.parquet", index=False)
        (config := folder / "config.toml").write_text(configuration)
        replay(ReplayRequest(str(source), folder, config, scores=True))
        scores = pd.read_parquet(folder / "scores.parquet").set_index("id")
        alerts = map(json.loads, (folder / "alerts.jsonl").read_bytes().splitlines())
        id_field = json.loads((folder / "summary.json").read_text())["fields"]["id"]
    scores["alerted"] = scores.index.isin({alert["event_id"] for alert in alerts})
    ids = table[id_field] if id_field else pd.Series(range(len(table)))
    return scores.loc[ids.astype(str)].set_axis(table.index)
