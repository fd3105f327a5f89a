"""`ds.remap`, on Datasets and DataArrays. The machinery is imported at the first call, to keep start-up short."""

from typing import Any, Generic, TypeVar

import xarray as xr

Labeled = TypeVar("Labeled", xr.Dataset, xr.DataArray)


def to_grid(data: Labeled, grid: Any = None, **keywords: Any) -> Labeled:
    """`data.remap.to_grid(...)` as a function, for uxarray objects, whose own `.remap` hides ours."""
    from remapgpu.labeled.remapper import Remapper

    return Remapper.run_once(data, points=False, grid=grid, **keywords)


def to_points(data: Labeled, **keywords: Any) -> Labeled:
    """`data.remap.to_points(...)` as a function."""
    from remapgpu.labeled.remapper import Remapper

    return Remapper.run_once(data, points=True, **keywords)


@xr.register_dataset_accessor("remap")
@xr.register_dataarray_accessor("remap")
class RemapAccessor(Generic[Labeled]):
    """Remap spectral-element output. The source grid is read from the data's coordinates."""

    def __init__(self, data: Labeled) -> None:
        self._data: Labeled = data

    def to_grid(self, grid: Any = None, **keywords: Any) -> Labeled:
        """Remap to a latitude-longitude grid.

        Parameters
        ----------
        grid : float, (int, int) or Dataset, optional
            The width of a cell in degrees, (nlat, nlon), or any Dataset with lat and lon.
            By default the resolution follows the source: 1 degree for ne30, 0.25 for ne120.
        lat, lon : array_like, optional
            The axes, in degrees, in place of `grid`: regional, Gaussian, descending or from -180.
        method : str or dict, default "auto"
            "auto", "bounded", "spectral", "bilinear" or "nearest", or a dict of them by variable name.
        backend : {"auto", "cpu", "cuda"}, default "auto"
            "cuda" raises where it can't run; it never falls back.
        source : optional
            The source grid, where the coordinates don't settle it.
        min_valid : float, default 0.5
            Beside missing data, the share of a target's weight that must be valid.

        Returns
        -------
        The same kind of object, on the same kind of array, with (lat, lon) where the horizontal axes stood.

        Examples
        --------
        >>> ds.remap.to_grid()
        >>> ds.remap.to_grid(0.5, method={"PRECT": "bilinear"})
        >>> ds.remap.to_grid(lat=np.arange(30, 60), lon=np.arange(-20, 40))
        """
        return to_grid(self._data, grid, **keywords)

    def to_points(self, **keywords: Any) -> Labeled:
        """Remap to stations, a track or a curvilinear grid.

        Parameters
        ----------
        lat, lon : array_like or DataArray
            The points, in degrees. DataArrays lend their axes and coordinates to the result;
            plain 1-D input gives the axis "point".
        **keywords
            The options of `to_grid`.

        Examples
        --------
        >>> ds.remap.to_points(lat=[51.5, 40.7], lon=[-0.1, -74.0])
        """
        return to_points(self._data, **keywords)
