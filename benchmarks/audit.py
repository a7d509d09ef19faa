"""`oddwatch audit` of a million rows, beside the time that scikit-learn takes only to fit them."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.covariance import MinCovDet
from threadpoolctl import threadpool_limits

from benchmarks.throughput import on_one_core


def measure() -> None:
    random = np.random.default_rng(0)
    values = random.normal(size=(1_000_000, 10)) @ random.normal(size=(10, 10))
    values[:10_000] += 10
    with tempfile.TemporaryDirectory() as name, threadpool_limits(1):
        folder = Path(name)
        pd.DataFrame(values).add_prefix("x").to_csv(folder / "table.csv", index=False)
        seconds, (kilobytes,) = on_one_core(
            "oddwatch", "audit", folder / "table.csv", "--out", folder
        )
        page = (folder / "report.html").stat().st_size
        started = time.perf_counter()
        MinCovDet(support_fraction=0.75, random_state=0).fit(values)
        theirs = time.perf_counter() - started
    print(
        f"audit: {seconds:.1f} s, {int(kilobytes) / 1024:.0f} MB, a page of {page / 1e6:.1f} MB; "
        f"MinCovDet: {theirs:.0f} s, {theirs / seconds:.0f}× as long"
    )
