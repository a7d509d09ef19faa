"""Manages the folder that a command writes into."""

import itertools
from pathlib import Path
from typing import Any

import orjson

from dataflows.core.errors import OddwatchError
from dataflows.state.model_file import MODEL_FILE
from oddwatch.console.terminal import say

_OUTPUTS = (
    *("alerts.jsonl", "windows.jsonl", "rejected.jsonl", "summary.json", "report.html"),
    *("scores.parquet", "alerts.csv", "alerts.parquet", MODEL_FILE, "audit.json", "flagged.csv"),
    "backtest.json",
)


def make_way(out: Path, source: Path | None, *, discard: bool = False) -> dict[Path, Path]:
    """Move earlier results aside, or discard them, and return where each one went."""
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    earlier = [out / name for name in _OUTPUTS if (out / name).exists()]
    if source and any(path.resolve() == source.resolve() for path in earlier):
        raise OddwatchError(f"{source} is the input and would be an output; choose another --out")
    if discard:
        for path in earlier:
            path.unlink()
    if discard or not earlier:
        return {}
    aside = next(p for n in itertools.count(1) if not (p := out / f"earlier-{n}").exists())
    aside.mkdir()
    say(f"Moved earlier results to {aside}")
    return {path.resolve(): path.rename(aside / path.name) for path in earlier}


def write_json(path: Path, content: object) -> None:
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY
    path.write_bytes(orjson.dumps(content, _plain, options))


def _plain(value: Any) -> Any:
    """Convert named tuples, and the arrays that orjson does not take."""
    return value._asdict() if hasattr(value, "_asdict") else value.tolist()
