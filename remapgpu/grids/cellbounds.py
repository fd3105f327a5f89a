"""The bounds of cells along a latitude or a longitude axis, in degrees, as arrays of (cell, 2)."""

from typing import NamedTuple

import numpy as np

from remapgpu.errors import RemapError

_STEPS_IN_A_GAP = 3
# So few values are sections if their cells would be wider than this many degrees, or half as wide and this oblong.
# Any number of values are sections if their cells would be both that wide and that oblong.
FEW_VALUES = 7
_WIDEST_CELL = 20
_MOST_OBLONG = 5


def pairs(edges: np.ndarray) -> np.ndarray:
    return np.stack([edges[:-1], edges[1:]], axis=-1)


def midpoint_bounds(centres: np.ndarray) -> np.ndarray | None:
    """None for an axis that has no cells: a single value, or values in no order."""
    steps = np.diff(centres)
    if len(steps) == 0 or not ((steps > 0).all() or (steps < 0).all()):
        return None
    # A region cut from both ends of a global axis leaves a gap, which the cells beside it must not fill.
    beside = np.pad(steps, 1, mode="reflect")
    is_gap = np.abs(steps) > _STEPS_IN_A_GAP * np.maximum(np.abs(beside[:-2]), np.abs(beside[2:]))
    before, after = (np.where(is_gap, each, steps) for each in (beside[:-2], beside[2:]))
    uppers = centres + np.append(before, after[-1]) / 2
    lowers = np.where(is_gap, centres[1:] - after / 2, uppers[:-1])
    return np.stack([np.append(centres[0] - before[0] / 2, lowers), uppers], axis=-1)


def longitude_bounds(lon: np.ndarray) -> np.ndarray | None:
    # An axis such as 350, 355, 0, 5 is in order once it is unwrapped.
    for unwrapped in (np.unwrap(lon, period=360), lon):
        bounds = midpoint_bounds(unwrapped)
        if bounds is not None:
            break
    else:
        return None
    gap, span = 360 - abs(unwrapped[-1] - unwrapped[0]), bounds[-1, 1] - bounds[0, 0]
    # Once round the globe, the end cells meet at their midpoint. A repeated meridian is the same cell twice.
    if abs(span) > 360 - 1e-3 and gap > 1e-3:
        bounds[0, 0] = unwrapped[0] - np.sign(span) * gap / 2
        bounds[-1, 1] = bounds[0, 0] + np.sign(span) * 360
    return bounds + (lon - unwrapped)[:, None]


def given_bounds(bounds: np.ndarray, length: int, name: str) -> np.ndarray:
    if bounds.shape == (length + 1,):
        return pairs(bounds)
    if bounds.shape != (length, 2):
        raise RemapError(
            f"The target's {name} bounds have shape {bounds.shape}. They must be ({length}, 2) or ({length + 1},)."
        )
    return bounds


def beside_centres(bounds: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Bring bounds such as (359.5, 0.5) to the same turn of the globe as their centre."""
    whole_turn = np.abs(np.diff(bounds)) >= 360 - 1e-9
    return np.where(whole_turn, bounds, bounds - 360 * np.round((bounds - lon[:, None]) / 360))


def check_inside(centres: np.ndarray, bounds: np.ndarray | None, name: str) -> None:
    """Bounds stay behind when someone shifts or replaces an axis."""
    if bounds is None:
        return
    # Bounds on the far side of the globe unwrap to a cell of nearly a whole turn.
    width, off_centre = np.ptp(bounds, axis=1), np.abs(centres - bounds.mean(axis=1))
    wrong = (off_centre > width / 2 + 1e-4) | ((width > 180) & (width.sum() > 720 + 1e-3))
    if wrong.any():
        raise RemapError(
            f"The target's {name} {centres[wrong][0]:g} lies outside its bounds. If the axis was changed without "
            "them, drop the bounds variable, and edges will be midpoints."
        )


class Sections(NamedTuple):
    """For each axis, True if it came without bounds, and its few values are too far apart to be meant as cells."""

    lat: bool = False
    lon: bool = False


def are_sections(lat_bounds: np.ndarray | None, lon_bounds: np.ndarray | None, are_bare: tuple[bool, bool]) -> Sections:
    """Which of the axes that came without bounds have a few values that are far apart."""
    if lat_bounds is None or lon_bounds is None:
        return Sections()
    heights, widths = np.ptp(lat_bounds, axis=1), np.ptp(lon_bounds, axis=1)
    fills_globe = heights.sum() > 180 - 1e-3 and widths.sum() > 360 - 1e-3
    is_squarish = 0.5 <= heights.max() / widths.max() <= 2
    if fills_globe and is_squarish and len(heights) >= 4 and len(widths) >= 6:
        return Sections()
    verdicts = []
    for is_bare, own, other in zip(are_bare, (heights, widths), (widths, heights), strict=True):
        is_far_apart = own.max() > _WIDEST_CELL or own.max() >= max(_WIDEST_CELL / 2, _MOST_OBLONG * other.max())
        are_strips = own.max() >= max(_WIDEST_CELL, _MOST_OBLONG * other.max())
        verdicts.append(bool(is_bare and ((len(own) <= FEW_VALUES and is_far_apart) or are_strips)))
    return Sections(*verdicts)
