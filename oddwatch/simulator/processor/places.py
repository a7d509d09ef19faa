"""The cities that customers live in and visit, and their currencies."""

import numpy as np

from detectors.arrays import Floats, Ints

# `rate` is minor units for one euro; `spread` is the added deviation of log amounts.
CURRENCIES = np.array(
    [("eur", 100, 1.0, 0.2), ("usd", 108, 1.2, 0.45), ("jpy", 160, 0.7, 0.3)],
    dtype=[("code", "U3"), ("rate", "f8"), ("price_level", "f8"), ("spread", "f8")],
)
# `currency` indexes CURRENCIES; `offset` is hours ahead of UTC; `share` is of all households.
CITIES = np.array(
    [
        ("DE", 52.52, 13.40, 0, 1, 0.16),  # Berlin
        ("DE", 48.14, 11.58, 0, 1, 0.10),  # Munich
        ("FR", 48.86, 2.35, 0, 1, 0.15),  # Paris
        ("ES", 40.42, -3.70, 0, 1, 0.10),  # Madrid
        ("IE", 53.35, -6.26, 0, 0, 0.05),  # Dublin
        ("US", 40.71, -74.01, 1, -5, 0.14),  # New York
        ("US", 41.88, -87.63, 1, -6, 0.08),  # Chicago
        ("US", 34.05, -118.24, 1, -8, 0.10),  # Los Angeles
        ("JP", 35.68, 139.69, 2, 9, 0.08),  # Tokyo
        ("JP", 34.69, 135.50, 2, 9, 0.04),  # Osaka
    ],
    dtype=[
        ("country", "U2"),
        ("latitude", "f8"),
        ("longitude", "f8"),
        ("currency", "i8"),
        ("offset", "i8"),
        ("share", "f8"),
    ],
)
_EARTH_RADIUS = 6371  # kilometres


def kilometres(origin: Ints | int, destination: Ints) -> Floats:
    """Return the great-circle distances between cities, by the haversine formula."""
    north, east = np.radians(CITIES["latitude"]), np.radians(CITIES["longitude"])
    along = np.sin((north[origin] - north[destination]) / 2) ** 2
    across = np.sin((east[origin] - east[destination]) / 2) ** 2
    haversine = along + np.cos(north[origin]) * np.cos(north[destination]) * across
    return np.asarray(2 * _EARTH_RADIUS * np.arcsin(np.sqrt(haversine)))
