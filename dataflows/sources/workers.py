"""Decides which workers read a source."""


def lead_share(workers: int, decoding: float = 1) -> float:
    """Return the share of decoding that leaves the lead as busy as each helper.

    `decoding` is its cost against all the lead's other work: see the stages in the benchmarks.

    >>> lead_share(1), lead_share(2), lead_share(2, decoding=4)
    (1.0, 0.0, 0.375)
    """
    return max(0.0, (decoding + 1) / workers - 1) / decoding


def reading_workers(workers: int, decoding: float = 1) -> tuple[int, ...]:
    """
    >>> reading_workers(1), reading_workers(3), reading_workers(3, decoding=4)
    ((0,), (1, 2), (0, 1, 2))
    """
    return tuple(range(0 if lead_share(workers, decoding) else 1, workers))
