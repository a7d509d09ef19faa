"""What the per-event pipelines compute, whichever framework runs them."""

import math
from collections.abc import Callable
from datetime import datetime
from typing import Any

import orjson

Event = dict[str, Any]
Profile = tuple[float, float, float]  # last time, decayed count, mean amount


def decode(payload: bytes | str) -> Event:
    event = orjson.loads(payload)
    event["seconds"] = datetime.fromisoformat(event["TX_DATETIME"]).timestamp()
    event["features"] = {"amount": event["TX_AMOUNT"]}
    return event


def profiler(name: str) -> Callable[[Profile | None, Event], tuple[Profile, Event]]:
    count_name, ratio_name, gap_name = (f"{name}_{part}" for part in ("count", "ratio", "gap"))

    def update(profile: Profile | None, event: Event) -> tuple[Profile, Event]:
        now, amount, features = event["seconds"], event["TX_AMOUNT"], event["features"]
        last, count, mean = profile or (now, 0.0, amount)
        gap = max(now - last, 0)
        features[count_name] = count = count * math.exp(-gap / 86400) + 1
        features[ratio_name] = amount / (mean or 1)
        features[gap_name] = math.log1p(gap)
        return (now, count, mean + (amount - mean) / 20), event

    return update
