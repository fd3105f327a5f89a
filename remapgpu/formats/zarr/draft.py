"""A store in the making. It lies in a hidden folder beside its output, and takes the output's name when it is whole.

    layout              what the arrays were to look like, so that a later run knows whether it can go on
    store/              the chunks, and only at the very end the metadata, without which nothing opens it
    shares/ID/          the fragments that one input has written
    shares/ID/done      there once all of that input is written
    replaced/           the old store, for the moment of the exchange

Each input writes its own share of the store, with no locks, from any thread or node. A slab that covers a chunk is
written as that chunk. One that covers only part of a chunk is kept as a fragment, and the fragments are put together
at the end. So any chunks can be made from any files, and memory doesn't depend on either.
"""

import os
import secrets
import shutil
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from zarr.core.buffer import Buffer, default_buffer_prototype
from zarr.storage import LocalStore

from remapgpu.errors import RemapError
from remapgpu.formats.netcdf.chunks import Corner
from remapgpu.formats.netcdf.model import Slab, shape_of
from remapgpu.formats.zarr import folders, seals
from remapgpu.formats.zarr.layout import ArrayLayout
from remapgpu.runtime import threads
from remapgpu.runtime.cache import token


class Fragment(NamedTuple):
    file: Path
    slab: Slab
    """Its place in the chunk."""


def _drafts_of(final: Path) -> list[Path]:
    return sorted(final.parent.glob(f".remapgpu-{token(final.name)[:16]}-*.draft"))


def replacement_note(final: Path) -> Path:
    """A file that is there while the draft is to take the old store's place, and not to extend it.

    It lies outside the draft's folder, because it must be written before the inputs have even been checked.
    """
    return final.with_name(f".remapgpu-{token(final.name)[:16]}.replacing")


def restore_replaced(final: Path) -> None:
    """Put back an old store that a run had moved aside, if it was killed before the new one took its place."""
    for draft in _drafts_of(final):
        if (draft / "replaced").exists() and (draft / "store").exists() and not final.exists():
            (draft / "replaced").rename(final)


@dataclass(frozen=True, eq=False)
class Draft:
    folder: Path
    arrays: Mapping[str, ArrayLayout]

    @classmethod
    def beside(cls, final: Path, arrays: Mapping[str, ArrayLayout]) -> "Draft":
        """Nothing is written until `start`."""
        return cls(final.with_name(f".remapgpu-{token(final.name)[:16]}-{secrets.token_hex(4)}.draft"), arrays)

    def start(self, final: Path, layout: str, shares_to_keep: Collection[str]) -> None:
        """Go on with an earlier draft of the same `layout`, if any of its shares may be kept.

        It is taken over under a new name, so that nothing which still writes for the earlier run can reach it.
        """
        for earlier in _drafts_of(final) if shares_to_keep else ():
            was_started = (earlier / "layout").is_file() and (earlier / "store").is_dir()
            if was_started and (earlier / "layout").read_text() == layout:
                earlier.rename(self.folder)
                break
        for other in _drafts_of(final):
            if other != self.folder:
                shutil.rmtree(other, ignore_errors=True)
        if self.folder.exists():
            self._remove_stale(shares_to_keep)
        else:
            self._make_folders(final, layout)

    def _remove_stale(self, shares_to_keep: Collection[str]) -> None:
        for name in (".zmetadata", ".zgroup"):
            (self.folder / "store" / name).unlink(missing_ok=True)
        for share in (self.folder / "shares").iterdir():
            if share.name not in shares_to_keep:
                (share / "done").unlink(missing_ok=True)
                shutil.rmtree(share)

    def _make_folders(self, final: Path, layout: str) -> None:
        (self.folder / "shares").mkdir(parents=True)
        (self.folder / "store").mkdir()
        if final.is_dir():
            # The successor of a private store is private from the start.
            with suppress(OSError):
                os.chown(self.folder / "store", -1, final.stat().st_gid)
            with suppress(OSError):
                shutil.copymode(final, self.folder / "store")
        for path in self.arrays:
            try:
                (self.folder / "store" / path).mkdir(parents=True)
            except FileExistsError:
                shutil.rmtree(self.folder)
                raise RemapError(
                    f"This file system takes {path!r} for another variable whose name differs only in case. "
                    "Leave one out with --exclude."
                ) from None
        (self.folder / "layout").write_text(layout)

    def is_done(self, share: str) -> bool:
        return (self.folder / "shares" / share / "done").exists()

    def mark_done(self, share: str) -> None:
        self._put(f"shares/{share}/done", b"")

    def write(self, share: str, path: str, slab: Slab, values: np.ndarray) -> None:
        """Safe in any thread or process, as long as the slabs of different shares don't overlap."""
        array = self.arrays[path]
        for corner, in_chunk, in_slab in array.grid.overlaps(slab):
            part = values[in_slab] if in_slab else values
            inside = tuple(min(*each) for each in zip(array.chunks, np.subtract(array.shape, corner), strict=True))
            if part.shape != inside:
                numbers = [self._numbers[path], *(each.start for each in in_chunk), *part.shape, *corner]
                self._put(f"shares/{share}/{'_'.join(map(str, numbers))}.fragment", array.encode(part))
                continue
            if part.shape != array.chunks:
                chunk = array.blank_chunk()
                chunk[in_chunk] = part
                part = chunk
            self._put(f"store/{path}/{array.key(corner)}", array.encode(part))

    def adopt(self, old_store: Path, path: str) -> None:
        """Take an array's chunks from another store. A chunk is only ever replaced, so the two can share the files."""
        for chunk in (old_store / path).glob("[0-9]*"):
            new = self.folder / "store" / path / chunk.name
            new.unlink(missing_ok=True)
            try:
                os.link(chunk, new)
            except OSError:
                shutil.copyfile(chunk, new)

    def publish(self, final: Path, metadata: Mapping[str, Buffer]) -> None:
        """Complete the store and put it at `final`, in place of any store that is there."""
        if not (self.folder / "layout").exists():
            raise RemapError(f"Another job has taken over the output {final}. Run one job for each store.")
        store, replaced = self.folder / "store", self.folder / "replaced"
        fragments = self._fragments()
        threads.for_each(lambda chunk: self._assemble(*chunk, fragments[chunk]), list(fragments))
        self._remove_strays()
        for path, array in self.arrays.items():
            if absent := seals.missing_chunk(store / path, array.shape, array.chunks):
                raise RemapError(f"The chunk {path}/{absent} has gone from {store}. Run again without --skip-existing.")
            seals.seal(store / path)
        # The root's files come last, because they make the folder a store.
        for name in sorted(metadata, key=lambda name: "/" not in name):
            self._put(f"store/{name}", metadata[name].to_bytes())
        try:
            if final.exists():
                if foreign := folders.foreign_entry(final):
                    raise RemapError(f"{foreign} is no part of a store, so {final} wasn't replaced. Move it away.")
                final.rename(replaced)
            store.rename(final)
        finally:
            restore_replaced(final)
        replacement_note(final).unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _fragments(self) -> dict[tuple[str, Corner], list[Fragment]]:
        paths = sorted(self.arrays)
        found = defaultdict(list)
        for file in self.folder.glob("shares/*/*.fragment"):
            number, *place = map(int, file.stem.split("_"))
            starts, lengths, corner = np.reshape(place, (3, -1)).tolist()
            slab = tuple(slice(start, start + length) for start, length in zip(starts, lengths, strict=True))
            found[paths[number], tuple(corner)].append(Fragment(file, slab))
        return found

    def _assemble(self, path: str, corner: Corner, fragments: list[Fragment]) -> None:
        """A chunk that exists holds the times of an old store, or fragments that an earlier run put together."""
        array = self.arrays[path]
        key = f"store/{path}/{array.key(corner)}"
        chunk = array.blank_chunk()
        if (self.folder / key).exists():
            chunk[...] = array.decode((self.folder / key).read_bytes(), array.chunks)
        for file, slab in fragments:
            chunk[slab] = array.decode(file.read_bytes(), shape_of(slab))
        self._put(key, array.encode(chunk))
        for fragment in fragments:
            fragment.file.unlink()

    def _remove_strays(self) -> None:
        """A run that was killed leaves half-written files, and one with more inputs leaves chunks past the end."""
        for path, array in self.arrays.items():
            wanted = set(map(array.key, array.corners()))
            for file in (self.folder / "store" / path).iterdir():
                if file.name not in wanted:
                    file.unlink()

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {path: number for number, path in enumerate(sorted(self.arrays))}

    @cached_property
    def _files(self) -> LocalStore:
        return LocalStore(self.folder)

    def _put(self, key: str, data: Any) -> None:
        # Assigning to a zarr array would pass every chunk of every thread through one event loop, and copy it twice.
        self._files.set_sync(key, default_buffer_prototype().buffer.from_bytes(data))
