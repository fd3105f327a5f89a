"""Turn a planned field, or a vector's two, into a task with its outputs."""

import math
from collections.abc import Hashable

import numpy as np

from remapgpu.discover.horizontal.axes import Dims
from remapgpu.discover.variables import Variables
from remapgpu.discover.vectors import Vector
from remapgpu.engines import dispatch
from remapgpu.errors import RemapError
from remapgpu.formats import packing
from remapgpu.plan import metadata
from remapgpu.plan.fields import Field, PlannedStep
from remapgpu.plan.metadata import Surroundings
from remapgpu.plan.model import Output, Task
from remapgpu.plan.operands import COLUMNS
from remapgpu.plan.targets import LabeledTarget
from remapgpu.plan.tracks.tables import POINTS
from remapgpu.steps.markers import MaskMarkers
from remapgpu.steps.model import Steps
from remapgpu.steps.turning import Turning


def can_turn(members: list[Field]) -> bool:
    """The nearest value and the same grid's are promised bit for bit, and on a plane east never turns."""
    east, north = members[0], members[-1]
    if east.recipe.method.reduces:
        # A zonal wind is the mean of the east component. As a vector it would cancel round the globe.
        return False
    if any(each.recipe.method.picks or each.recipe.copies for each in members) or not east.recipe.target.on_sphere:
        return False
    if east.recipe.token != north.recipe.token:
        raise RemapError(
            f"{east.key!r} and {north.key!r} are one vector, with the methods {east.recipe.method.name!r} and "
            f"{north.recipe.method.name!r}. Give both the same, or pass vectors=False."
        )
    if east.recorded.get("remap_extrapolation") != north.recorded.get("remap_extrapolation"):
        raise RemapError(f"{east.key!r} and {north.key!r} are one vector. Give both the same in extrapolate=.")
    if east.recorded.get("remap_fraction") != north.recorded.get("remap_fraction"):
        raise RemapError(
            f"{east.key!r} and {north.key!r} are one vector, but they aren't weighted by the same fraction. "
            "Give both the same in fraction=, or pass vectors=False."
        )
    return True


def task_of(
    members: list[Field], vector: Vector | None, variables: Variables, target: LabeledTarget, around: Surroundings
) -> Task:
    """The steps are those of the first member, whose axes the other's are put in the order of."""
    first = members[0]
    whole_dims, turning = set(first.whole_dims), None
    if vector:
        names = [str(variables.name_of(key)) for key in vector.names]
        whole_dims |= {vector.component_dim} - {None}
        turning = Turning(
            description=f"turned as a vector ({', '.join(names)})",
            component_axis=None if vector.component_dim is None else first.dims.index(vector.component_dim),
            poles=first.horizontal.poles,
            may_be_statistics=not vector.is_given,
        )
        for each in members:
            each.recorded["remap_vector"] = " ".join(names)
    before = first.before
    if any(markers := tuple(each.marker for each in members)):
        before = [PlannedStep(MaskMarkers(first.dims.index(COLUMNS), markers)), *before]
    steps = Steps(
        axis=first.dims.index(COLUMNS),
        before=tuple(each.step for each in before),
        turning=turning,
        after=tuple(each.step for each in first.after),
        whole_axes=tuple(sorted(map(first.dims.index, whole_dims))),
        new_lengths=tuple((first.dims.index(dim), new.size) for dim, new in first.new_axes.items()),
    )
    return Task(
        outputs=tuple(_output(each, steps, variables, target, around) for each in members),
        fields=tuple(each.operand for each in members),
        sizes=first.sizes,
        recipe=first.recipe,
        steps=steps,
        auxiliaries=tuple(each.auxiliaries for each in (*before, *first.after)),
        result_dims=_result_axes(first, target)[0],
        holds_flags=not variables[first.key].is_continuous,
        input_bytes=sum(math.prod(each.sizes.values()) * each.decoded.dtype.itemsize for each in members),
    )


def _result_axes(field: Field, target: LabeledTarget) -> tuple[Dims, tuple[int, ...]]:
    axes: list[tuple[Hashable, int]] = []
    for dim, size in field.sizes.items():
        if dim == COLUMNS:
            axes += zip(target.dims, target.target.shape, strict=True)
        else:
            axes.append(field.new_axes.get(dim, (dim, size)))
    return tuple(dim for dim, _ in axes), tuple(size for _, size in axes)


def _output(field: Field, steps: Steps, variables: Variables, target: LabeledTarget, around: Surroundings) -> Output:
    stored, dtype, is_plain = variables[field.key], field.decoded.dtype, steps.are_horizontal_only
    # Any point of a track may be missing, so its results can't stay whole numbers.
    is_plain &= target.dims != (POINTS,)
    dims, shape = _result_axes(field, target)
    # Joining files keeps the packing of the first alone, so packing that is only an encoding may not fit the values.
    may_not_fit = is_plain and packing.is_packed(stored.encoding) and not packing.is_packed(stored.attrs)
    return Output(
        name=field.key,
        dims=dims,
        shape=shape,
        dtype=dispatch.result_dtype(field.recipe, dtype if is_plain or dtype.kind == "f" else np.dtype("f8")),
        metadata=metadata.of_result(stored, field, around, keeps_range=is_plain),
        metadata_unpacked=metadata.of_result(stored, field, around, keeps_range=False) if may_not_fit else None,
        may_gain_gaps=field.may_gain_gaps or field.recipe.source.may_leave_gaps,
    )
