"""One call on one Dataset or DataArray, from finding its grid to the result. The accessor's methods end here."""

from collections.abc import Hashable, Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import xarray as xr

from remapgpu.discover.horizontal import sources
from remapgpu.discover.variables import LONE, Variables
from remapgpu.errors import RemapError
from remapgpu.execute import datasets
from remapgpu.execute.datasets import Labeled
from remapgpu.plan import explain
from remapgpu.plan.build import Selection
from remapgpu.plan.explain import Explanation
from remapgpu.plan.model import Plan
from remapgpu.plan.planner import Request
from remapgpu.plan.vertical import borrowing


def remapped(data: Labeled, keywords: Mapping[str, Any], to_points: bool) -> Labeled:
    """Plan a call, and carry it out."""
    plan, variables = planned(datasets.variables_of(data), keywords, to_points)
    return datasets.run(plan, data, variables).result


def explained(data: xr.Dataset | xr.DataArray, keywords: Mapping[str, Any], to_points: bool) -> Explanation:
    """Plan a call, and describe the plan."""
    return explain.explain(*planned(datasets.variables_of(data), keywords, to_points))


def grids_in(data: xr.Dataset | xr.DataArray) -> Explanation:
    """The grids that the accessor's repr shows. If none is found, the repr says why, and doesn't raise."""
    try:
        return Explanation(tuple(explain.grids(sources.find(datasets.variables_of(data)))))
    except RemapError as error:
        return Explanation((("Grid", f"none was found. {error}"),))


def planned(variables: Variables, keywords: Mapping[str, Any], to_points: bool) -> tuple[Plan, Variables]:
    """The plan, and the variables that it reads. These include any pressure or height that came from elsewhere."""
    keywords, borrowed = borrowing.borrow(variables, keywords)
    if borrowed:
        variables = Variables({**variables.live, **borrowed}, variables.coordinate_names, variables.name_of(LONE))
    request = Request.from_keywords({name: value for name, value in keywords.items() if name != "vars"}, to_points)
    selection = Selection(_chosen(variables, keywords.get("vars")), borrowing.only_read(borrowed, keywords))
    plan, levels = request.for_data(variables).plan(variables, selection), request.options.new_levels
    # This holds only for one call. A Remapper may be given the surface fields of a file by themselves.
    if levels and not plan.has_new_levels and not (plan.itinerary and plan.itinerary.has_levels):
        if selection.fields is not None:
            chosen = {name: variables[name].dims for name in variables if name in selection.fields}
            raise RemapError(
                f"{levels.name}= needs fields on levels, but vars= chooses none: their axes are {chosen}. "
                f"Leave out {levels.name}=, or choose a field that has levels."
            )
        raise RemapError(
            f"{levels.name}= needs fields on levels, but the data has none: its axes are {variables.sizes}. "
            "Leave it out, or rename the level axis to 'lev'."
        )
    return plan, variables


def _chosen(variables: Variables, names: str | Iterable[Hashable] | None) -> frozenset[Hashable] | None:
    """The variables that `vars=` names, once each is known to exist. None stands for all of them."""
    if names is None:
        return None
    if variables.is_lone:
        raise RemapError("vars= chooses among the variables of a Dataset, but this is a DataArray. Leave it out.")
    chosen = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not chosen:
        raise RemapError("vars= names no variable. Name at least one, or leave it out to have them all.")
    for name in chosen:
        if not isinstance(name, Hashable):
            raise RemapError(f"vars= takes the names of variables, not a {type(name).__name__}.")
        if name not in variables:
            known = {str(each).lower(): each for each in variables}
            hint = "".join(f" Did you mean {known[each]!r}?" for each in get_close_matches(str(name).lower(), known, 1))
            if len(parts := str(name).replace(",", " ").split()) > 1:
                hint = f" For several variables, pass a list: {parts}."
            raise RemapError(f"vars= names {name!r}, which the data doesn't hold.{hint}")
    return frozenset(chosen)
