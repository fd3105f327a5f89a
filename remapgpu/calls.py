"""One call on one Dataset or DataArray, from finding its grid to the result. The accessor's methods end here."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from remapgpu.discover.horizontal import sources
from remapgpu.discover.variables import Variables
from remapgpu.errors import RemapError
from remapgpu.execute import datasets
from remapgpu.execute.datasets import Labeled
from remapgpu.plan import explain
from remapgpu.plan.explain import Explanation
from remapgpu.plan.model import Plan
from remapgpu.plan.planner import Request


def remapped(data: Labeled, keywords: Mapping[str, Any], to_points: bool) -> Labeled:
    variables = datasets.variables_of(data)
    return datasets.run(_plan(variables, keywords, to_points), data, variables).result


def explained(data: xr.Dataset | xr.DataArray, keywords: Mapping[str, Any], to_points: bool) -> Explanation:
    variables = datasets.variables_of(data)
    return explain.explain(_plan(variables, keywords, to_points), variables)


def grids_in(data: xr.Dataset | xr.DataArray) -> Explanation:
    """For a repr, which should tell of a fault and not raise it."""
    try:
        return Explanation(tuple(explain.grids(sources.find(datasets.variables_of(data)))))
    except RemapError as error:
        return Explanation((("Grid", f"none was found. {error}"),))


def _plan(variables: Variables, keywords: Mapping[str, Any], to_points: bool) -> Plan:
    request = Request.from_keywords(keywords, to_points)
    plan, levels = request.for_data(variables).plan(variables), request.options.levels
    # This holds only for one call. A Remapper may be given the surface fields of a file by themselves.
    if levels and not plan.has_new_levels:
        raise RemapError(
            f"{levels.name}= needs fields on levels, but the data has none: its axes are {variables.sizes}. "
            "Leave it out, or rename the level axis to 'lev'."
        )
    return plan
