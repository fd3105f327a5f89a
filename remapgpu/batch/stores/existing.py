"""The store that is already at the output: may it be replaced, is it up to date, and can it be extended?

Its record is that of `batch/resuming.py`, with a list of inputs. It also holds what a new input is checked against.
"""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from remapgpu.batch import resuming
from remapgpu.batch.stores import joining
from remapgpu.batch.stores.contents import Contents, Outline, path_of, variables_of, without_values
from remapgpu.batch.stores.times import find_times
from remapgpu.errors import RemapError
from remapgpu.formats.zarr import draft, folders
from remapgpu.formats.zarr.inputs import open_file_or_store
from remapgpu.formats.zarr.layout import ArrayLayout


def protect(final: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that is anything but a store or an empty folder, or whose replacement would harm an input."""
    for path in inputs:
        real = Path(os.path.realpath(path))
        if real.is_relative_to(final):
            raise RemapError(f"The output {final} is or holds the input {path}, which is never replaced.")
        if final.is_relative_to(real):
            raise RemapError(f"The output {final} lies inside the input {path}. Choose another place.")
    if final.exists() and not final.is_dir():
        raise RemapError(f"The output {final} exists and is not a Zarr store, so it is never replaced. Choose another.")
    if final.exists() and (foreign := folders.foreign_entry(final)):
        raise RemapError(
            f"The output {final} holds {foreign.relative_to(final)}, which is no part of a Zarr store, so it is never "
            "replaced. Move that away, or choose another output."
        )


def record(inputs: Sequence[Contents], options: resuming.RecordedOptions) -> str:
    identities = [identity for each in inputs for identity in each.identities]
    return json.dumps({"inputs": identities, "options": options, "constants": inputs[0].constants})


def contents(final: Path, options: resuming.RecordedOptions) -> Contents | str:
    """The store as one more input or, if it can't be kept, the reason as the rest of a sentence about it."""
    try:
        with open_file_or_store(final) as opened:
            variables = variables_of(opened.groups)
            groups = {path_of(group): group.attrs for group in opened.groups}
            made_from = json.loads(groups[""][resuming.ATTRIBUTE])
            identities, earlier = list(made_from["inputs"]), dict(made_from["options"])
            constants, grids = dict(made_from["constants"]), groups[""]["remap_source_grid"]
            times = find_times(opened.groups)
    except RemapError:
        return "doesn't open as a whole Zarr store"
    except (ValueError, TypeError, KeyError):
        return "has no record of what it was made from"
    if changed := resuming.other_options(earlier, options):
        return changed
    if added := sorted({each.parent.name for each in final.glob("*/.zarray")} - variables.keys()):
        return f"has gained the array {added[0]!r} from elsewhere"
    arrays = {
        path: ArrayLayout(each.dims, each.shape, each.dtype, each.attrs, each.chunks or (), deflate=None)
        for path, each in variables.items()
    }
    try:
        absent = draft.missing_chunk(final, arrays)
    except FileNotFoundError as error:
        absent = os.path.relpath(error.filename, final)
    if absent:
        return f"has lost {absent}"
    outline = Outline(without_values(variables), frozenset(), frozenset(), frozenset())
    return Contents(final, identities, outline, groups, times, grids, constants)


def require_no_loss(store: Contents, inputs: Sequence[Contents]) -> None:
    """A job that brings a store up to date mustn't drop the times of inputs that have been archived since."""
    if store.times is None or any(each.times is None for each in inputs):
        return
    values = joining.on_one_clock([store, *inputs])
    if lost := np.setdiff1d(values[store], np.concatenate([values[each] for each in inputs])).size:
        raise RemapError(
            f"The output {store.path} must be made again, but these inputs lack {lost} of its times. "
            "Pass the inputs that hold them too, or use --overwrite without --skip-existing to drop them."
        )
