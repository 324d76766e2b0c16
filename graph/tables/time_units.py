"""What times that are plain numbers plainly count, so that two columns in different units are not compared."""

import numpy as np

SECONDS = np.array([3.2e8, 4.1e9])  # from 1980 to 2100
RANGES = {
    "years": (1900, 2100),
    "dates such as 20080316": (1900_00_00, 2100_00_00),
    "seconds since 1970": SECONDS,
    "milliseconds since 1970": SECONDS * 1e3,
    "microseconds since 1970": SECONDS * 1e6,
    "nanoseconds since 1970": SECONDS * 1e9,
    "times such as 20080316043000": (1990_00_00_00_00_00, 2100_00_00_00_00_00),
}


def unit_of(times: np.ndarray) -> str | None:
    """The one whose range holds them all, if there is one."""
    earliest = times.min()
    latest = times.max()
    return next((unit for unit, (low, high) in RANGES.items() if low <= earliest and latest <= high), None)
