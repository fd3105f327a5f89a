"""Read what a `units` attribute says of areas and dates."""

import re

_SQUARE_METRES = {"m|met(er|re)s?": 1.0, "km|kilomet(er|re)s?": 1e6, "cm|centimet(er|re)s?": 1e-4}


def square_metres_in(units: str) -> float | None:
    """How many square metres the unit is, or None if it is no length squared."""
    spelt = re.sub(r"[\s^*]", "", units.lower().replace("²", "2"))
    return next((size for length, size in _SQUARE_METRES.items() if re.fullmatch(f"({length})2", spelt)), None)


def is_date(units: str) -> bool:
    return re.match(r"\s*[a-z]+\s+since\s+-?\d", units.lower()) is not None
