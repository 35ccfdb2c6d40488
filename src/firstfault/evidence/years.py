"""A log's times count from the start of an unnamed leap year, so they wrap around."""

YEAR_S = 366 * 86400


def nearest_difference(seconds: float) -> float:
    """Of the differences that an unknown year allows."""
    return (seconds + YEAR_S / 2) % YEAR_S - YEAR_S / 2
