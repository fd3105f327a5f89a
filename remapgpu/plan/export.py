"""Write a recipe's weights as an offline map."""

import os
from pathlib import Path

from remapgpu.engines import linear
from remapgpu.errors import RemapError
from remapgpu.formats.maps.write import write_map
from remapgpu.plan.targets import LabeledTarget
from remapgpu.weights import sizes
from remapgpu.weights.recipe import Recipe


def write(path: str | os.PathLike[str], recipe: Recipe, target: LabeledTarget, min_valid: float) -> None:
    file, areas = Path(path).expanduser(), target.areas()
    if not recipe.target.on_sphere:
        raise RemapError("A map file holds latitudes and longitudes, which a plane hasn't. Keep the Remapper instead.")
    if file.is_dir() or not file.parent.is_dir():
        raise RemapError(f"The map can't be written to {file}. Pass a file's name, in a folder that exists.")
    sizes.require_room_for_map(recipe.source, recipe.target, recipe.method)
    matrix = linear.as_matrix(recipe, min_valid)
    write_map(file, matrix, recipe.method, recipe.source, recipe.target, None if areas is None else areas.ravel())
