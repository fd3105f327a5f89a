"""The store that is already at the output: may it be replaced, is it up to date, and can it be extended?

Its record is that of `batch/resuming.py`, with a list of inputs. It also holds what a new input is checked against.
"""

import json
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from remapgpu.batch import resuming
from remapgpu.batch.stores import joining
from remapgpu.batch.stores.contents import Contents, Outline, path_of, variables_of, without_values
from remapgpu.batch.stores.times import Times, find_times
from remapgpu.errors import RemapError
from remapgpu.formats.zarr import folders, seals
from remapgpu.formats.zarr.inputs import open_store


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
    names = {key: name for each in inputs for key, name in each.names.items()}
    return json.dumps({"inputs": identities, "names": names, "options": options, "constants": inputs[0].constants})


def contents(final: Path, options: resuming.RecordedOptions) -> Contents | str:
    """The store as one more input or, if it can't be kept, the reason as the rest of a sentence about it."""
    try:
        with open_store(final) as opened:
            variables = variables_of(opened.groups)
            groups = {path_of(group): group.attrs for group in opened.groups}
            made_from = json.loads(groups[""][resuming.ATTRIBUTE])
            identities, earlier = list(made_from["inputs"]), dict(made_from["options"])
            constants, grids = dict(made_from["constants"]), groups[""]["remap_source_grid"]
            names, times = dict(made_from["names"]), find_times(opened.groups)
    except RemapError:
        return "doesn't open as a whole Zarr store"
    except (ValueError, TypeError, KeyError):
        return "has no record of what it was made from"
    if changed := resuming.other_options(earlier, options):
        return changed
    if added := _added_arrays(final):
        return f"has gained the array {added[0]!r} from elsewhere"
    for path, each in variables.items():
        if not seals.is_sealed(final / path):
            return "was saved by another program"
        if absent := seals.missing_chunk(final / path, each.shape, each.chunks or ()):
            return f"has lost {path}/{absent}"
        if not seals.is_as_sealed(final / path):
            return f"has chunks of {path!r} that were cut short or changed after they were written"
    outline = Outline(without_values(variables), frozenset(), frozenset(), frozenset())
    return Contents(final, identities, outline, groups, times, grids, constants, names)


def require_new(store: Contents, inputs: Sequence[Contents], unchanged: Collection[str]) -> None:
    """Refuse a new version of a file that the store holds. If its times have moved, nothing else would notice it.

    `unchanged` has the tokens of the identities of the inputs that are still as the store knows them.
    """
    gone = {name for key, name in store.names.items() if key not in unchanged}
    if changed := [each.path for each in inputs if each.path.name in gone]:
        others = f", and so have {len(changed) - 1} more" if len(changed) > 1 else ""
        raise RemapError(
            f"{changed[0]} has changed since the store took it in{others}. If its values are the same, as after "
            "`touch` or a copy, leave it out of the inputs. If it is another file of the same name, rename it."
        )


def loss(final: Path, inputs: Sequence[Contents]) -> str | None:
    """What may be lost if the store were made again from these inputs, as a sentence. It relies on no record."""
    try:
        held = _held_times(final)
    except RemapError:
        return "Its times can't be read, so it may hold some that these inputs lack."
    if held is not None:
        store = replace(inputs[0], path=final, times=held)
        try:
            values = joining.on_one_clock([store, *inputs])
        except RemapError:
            return "Its times can't be compared with those of these inputs, so it may hold some that they lack."
        own = values.pop(store)
        if lost := np.count_nonzero(~np.isin(own, np.concatenate([np.empty(0), *values.values()]))):
            return f"It wasn't made again, because these inputs lack {lost} of its times."
    if added := [path for path in _added_arrays(final) if path not in inputs[0].outline.variables]:
        return f"It wasn't made again, because that would drop the array {added[0]!r}, which was added to it."
    return None


def _held_times(final: Path) -> Times | None:
    # Another program may have added times and left the consolidated metadata as it was.
    with open_store(final, consolidated=False) as opened:
        times = find_times(opened.groups)
        if times is None and any(dim.lower() == "time" for group in opened.groups for dim in group.dims):
            raise RemapError("The store has a time axis without a coordinate.")
        return times


def _added_arrays(final: Path) -> list[str]:
    """The arrays that another program has put in a store of ours."""
    arrays = sorted(each.parent for each in final.rglob(".zarray"))
    added = [str(each.relative_to(final)) for each in arrays if not seals.is_sealed(each)]
    return added if len(added) < len(arrays) else []
