"""Where a field's values stand: on a horizontal grid, on levels, on both, on one level or at a lone point."""

from dataclasses import dataclass, replace

from xarray.backends import CachingFileManager

from remapgpu.formats.climacore.arrays import FieldArray
from remapgpu.formats.climacore.horizontal import GRID_TYPES, Horizontal, read_horizontal
from remapgpu.formats.climacore.levels import CENTRES, FACES, Levels, read_column, read_decay
from remapgpu.formats.climacore.records import Record

_EXTRUDED, _COLUMN, _LEVEL = "ExtrudedFiniteDifferenceGrid", "FiniteDifferenceGrid", "LevelGrid"
_STAGGERINGS = {"CellCenter": CENTRES, "CellFace": FACES}


@dataclass(frozen=True)
class Space:
    horizontal: Horizontal | None = None
    levels: Levels | None = None
    level_dim: str = CENTRES
    only_level: int | None = None

    @property
    def has_level_axis(self) -> bool:
        return self.levels is not None and self.only_level is None

    @property
    def sizes(self) -> dict[str, int]:
        sizes = self.horizontal.sizes if self.horizontal else {}
        if self.levels and self.has_level_axis:
            return sizes | {self.level_dim: self.levels.count(self.level_dim)}
        return sizes


class Spaces:
    """Reads each of a file's grids once."""

    def __init__(self, manager: CachingFileManager) -> None:
        self._manager = manager
        self._known: dict[str, Space] = {}

    def of(self, field: Record) -> Space:
        if field.text("data_layout") == "DataF":
            return Space()
        space = self._linked(field, "grid", *GRID_TYPES, _EXTRUDED, _COLUMN, _LEVEL)
        if space.has_level_axis:
            return replace(space, level_dim=_STAGGERINGS[field.choice("staggering", _STAGGERINGS)])
        return space

    def _linked(self, owner: Record, key: str, *types: str) -> Space:
        grid = owner.link(key, "grids", *types)
        if grid.node.name not in self._known:
            self._known[grid.node.name] = self._read(grid)
        return self._known[grid.node.name]

    def _read(self, grid: Record) -> Space:
        kind = grid.text("type")
        if kind == _COLUMN:
            return Space(levels=read_column(grid))
        if kind == _EXTRUDED:
            return self._read_extruded(grid)
        if kind == _LEVEL:
            return self._read_level(grid)
        return Space(read_horizontal(grid))

    def _read_extruded(self, grid: Record) -> Space:
        base = self._linked(grid, "horizontal_grid", *GRID_TYPES)
        levels = read_column(grid.link("vertical_grid", "grids", _COLUMN))
        levels = replace(levels, deep="deep" in grid and bool(grid.number("deep")))
        if "hypsography_type" in grid and grid.text("hypsography_type") != "Flat":
            decay = read_decay(grid, levels.reference)
            surface = FieldArray.checked(
                self._manager, grid.link("hypsography_surface", "fields", "Field"), base.sizes, 1
            )
            levels = replace(levels, decay=decay, surface=surface)
        return replace(base, levels=levels)

    def _read_level(self, grid: Record) -> Space:
        full = self._linked(grid, "full_grid", _EXTRUDED)
        cells = full.sizes[CENTRES]
        # Centres count from 1, and faces from one half.
        if "level" in grid:
            return replace(full, only_level=grid.integer("level", 1, cells) - 1)
        return replace(full, level_dim=FACES, only_level=grid.integer("level_half", 0, cells))
