"""The folder that a command writes into."""

import itertools
from pathlib import Path
from typing import Any

import orjson

from dataflows.models.files import MODEL_FILE
from oddwatch.terminal import say

_OUTPUTS = (
    *("alerts.jsonl", "windows.jsonl", "rejected.jsonl", "summary.json", "report.html"),
    *("scores.parquet", "alerts.csv", "alerts.parquet", MODEL_FILE, "audit.json", "flagged.csv"),
    "backtest.json",
)


def make_way(out: Path, *, discard: bool = False) -> None:
    """Earlier results are neither lost nor mixed with the new, unless this command wrote them."""
    out.mkdir(parents=True, exist_ok=True)
    earlier = [out / name for name in _OUTPUTS if (out / name).exists()]
    if discard:
        for path in earlier:
            path.unlink()
    elif earlier:
        aside = next(p for n in itertools.count(1) if not (p := out / f"earlier-{n}").exists())
        aside.mkdir()
        for path in earlier:
            path.rename(aside / path.name)
        say(f"Moved earlier results to {aside}")


def write_json(path: Path, content: object) -> None:
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY
    path.write_bytes(orjson.dumps(content, _plain, options))


def _plain(value: Any) -> Any:
    """Named tuples, and the arrays that orjson does not take."""
    return value._asdict() if hasattr(value, "_asdict") else value.tolist()
