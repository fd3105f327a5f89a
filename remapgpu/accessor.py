"""`ds.remap`, on Datasets and DataArrays. The machinery is imported at the first call, to keep start-up short."""

from typing import TYPE_CHECKING, Any, Generic, TypeVar

import xarray as xr

if TYPE_CHECKING:
    from remapgpu.plan.explain import Explanation

Labeled = TypeVar("Labeled", xr.Dataset, xr.DataArray)


def to_grid(data: Labeled, grid: Any = None, **keywords: Any) -> Labeled:
    """`data.remap.to_grid(...)` as a function, for uxarray objects, whose own `.remap` hides ours."""
    from remapgpu import calls

    return calls.remapped(data, {"grid": grid, **keywords}, to_points=False)


def to_points(data: Labeled, track: Any = None, **keywords: Any) -> Labeled:
    """`data.remap.to_points(...)` as a function."""
    from remapgpu import calls

    return calls.remapped(data, {"track": track, **keywords}, to_points=True)


def zonal_mean(data: Labeled, grid: Any = None, **keywords: Any) -> Labeled:
    """`data.remap.zonal_mean(...)` as a function."""
    return to_grid(data, grid, zonal_mean=True, **keywords)


def global_mean(data: Labeled, **keywords: Any) -> Labeled:
    """`data.remap.global_mean(...)` as a function."""
    return to_grid(data, global_mean=True, **keywords)


def to_levels(data: Labeled, **keywords: Any) -> Labeled:
    """`data.remap.to_levels(...)` as a function."""
    return to_grid(data, levels_only=True, **keywords)


def plot(data: xr.Dataset | xr.DataArray, name: Any = None, **keywords: Any) -> Any:
    """`data.remap.plot(...)` as a function."""
    from remapgpu import plotting

    return plotting.plot(data, name, keywords)


@xr.register_dataset_accessor("remap")
@xr.register_dataarray_accessor("remap")
class RemapAccessor(Generic[Labeled]):
    """Remap spectral-element output. The source grid is read from the data's coordinates."""

    def __init__(self, data: Labeled) -> None:
        self._data: Labeled = data

    def to_grid(self, grid: Any = None, **keywords: Any) -> Labeled:
        """Remap to a latitude-longitude grid, a model's own grid, HEALPix or a mesh.

        Parameters
        ----------
        grid : float, (int, int), str, path, Dataset or grid, optional
            The width of a cell in degrees; (nlat, nlon); a name such as "ne30pg2", "F128" or "healpix:8"; a grid
            file; or a Dataset on any grid, whose names the result then takes.
            By default the resolution follows the source: 1 degree for ne30, 0.25 for ne120.
        lat, lon : array_like, optional
            The axes, in degrees, in place of `grid`: regional, Gaussian, descending or from -180.
        x, y : array_like, optional
            The axes, where the source is a plane or a box. An x-z slice takes `x` alone.
        vars : str or list of str, optional
            The only fields wanted. What they need, such as lat, lon, PS or the other wind, is still read.
        method : str or dict, default "auto"
            "auto", "bounded", "spectral", "bilinear", "nearest", "conservative" or "conservative_smooth", or a dict of
            them by variable name. Auto is bounded on nodes, conservative_smooth from pg cells, conservative when
            coarsening, and nearest for integers.
        backend : {"auto", "cpu", "cuda"}, default "auto"
            "cuda" raises where it can't run; it never falls back.
        source : str, path, Dataset or grid, optional
            The source grid, where the coordinates don't settle it: a name such as "ne30pg2", or a file of that grid.
        weights : path, optional
            A map file from TempestRemap, ESMF, NCO or CDO, which brings its own target and method. xESMF's files
            hold no grids, so they need `grid`, or `lat` and `lon`.
        plev, z, z_reference : array_like, optional
            New levels: pressures in Pa, altitudes in m, or terrain-following heights in m. Other units can be
            stated, as in "850hPa". The new axis has the keyword's name. A single column takes these alone.
        levels : Dataset or path, optional
            Another model's output, whose hybrid levels are the new ones, at the source's surface pressure.
        pressure, height : str, DataArray, Dataset or path, optional
            The source's pressure or altitude, or the name of its variable, where it isn't found by itself.
        vertical_method : {"log", "linear", "cell"}, optional
            By default log for pressures and linear for heights. "cell" is ClimaCore's rule for centres.
        extrapolate : {None, "nearest", "linear", "ecmwf"}, default None
            Outside a column, None gives NaN. "ecmwf" carries temperature and geopotential height below ground.
        vectors : list of (str, str) or False, optional
            The (east, north) pairs to remap as vectors. By default known pairs are found; False means none.
        fraction : str, dict or False, optional
            The variable that holds the part of each cell that fields stand for, or a dict of them by field. By default
            a land model's fields are weighted by its landfrac, and no others are. False means no weighting.
        min_valid : float, default 0.5
            Beside missing data, the share of a target's weight that must be valid.

        Returns
        -------
        The same kind of object, on the same kind of array, with the target's axes where the source's stood.

        Examples
        --------
        >>> ds.remap.to_grid()
        >>> ds.remap.to_grid(vars=["T", "U"])
        >>> ds.remap.to_grid(0.5, method={"PRECT": "bilinear"})
        >>> ds.remap.to_grid(lat=np.arange(30, 60), lon=np.arange(-20, 40))
        >>> box.remap.to_grid(x=np.linspace(0, 1e4, 101), y=np.linspace(0, 5e3, 51))
        >>> ds.remap.to_grid((90, 180), method="conservative", min_valid=0.9)
        >>> ds.remap.to_grid("healpix:5")
        >>> ds.remap.to_grid(2).remap.to_grid(ds)
        >>> ds.remap.to_grid(backend="cuda")
        >>> without_coordinates.remap.to_grid(source="ne30pg2")
        >>> ds.remap.to_grid(weights="map_ne30np4_to_180x360.nc")
        >>> ds.remap.to_grid(plev=[85000, 50000], extrapolate="ecmwf")
        >>> ds.remap.to_grid(plev=["850hPa", "500hPa"], pressure="PMID", vertical_method="linear")
        >>> ds.remap.to_grid(plev="plev19").remap.to_grid(ds, levels=ds)
        >>> ds.remap.to_grid(z=[1000, 5000], height="Z3")
        >>> checkpoint.remap.to_grid(z_reference=[0, 500, 2000], vertical_method="cell")
        >>> ds.remap.to_grid(vectors=[("U", "V"), ("flux_e", "flux_n")])
        >>> ds.assign(OCNFRAC=1 - ds["LANDFRAC"]).remap.to_grid(fraction={"SST": "OCNFRAC"})
        """
        return to_grid(self._data, grid, **keywords)

    def to_points(self, track: Any = None, **keywords: Any) -> Labeled:
        """Remap to stations, a track or a curvilinear grid.

        Parameters
        ----------
        track : Dataset, DataFrame or path, optional
            A table with lat and lon, whose names and labels the result keeps. Where it has time, plev or z, each
            point is sampled at its own. A point with a missing position, or outside the data's times, gives NaN.
        time : array_like, optional
            Each point's own time, beside `lat` and `lon`. A `plev` or `z` along the points' axis is their own too.
        lat, lon : array_like or DataArray
            The points, in degrees. DataArrays lend their axes and coordinates to the result;
            plain 1-D input gives the axis "point".
        x, y : array_like or DataArray
            The points, where the source is a plane.
        **keywords
            The options of `to_grid`.

        Examples
        --------
        >>> ds.remap.to_points(lat=[51.5, 40.7], lon=[-0.1, -74.0])
        >>> ds.remap.to_points(stations)
        >>> ds.remap.to_points(lat=stations.lat, lon=stations.lon, plev=[85000, 50000])
        """
        return to_points(self._data, track, **keywords)

    def zonal_mean(self, grid: Any = None, **keywords: Any) -> Labeled:
        """The mean over each band of latitude, weighted by area, straight from the source's own grid.

        Missing values are left out, and fields are weighted by their fraction, as in `to_grid`. A wind's mean is that
        of its east and north components.

        Parameters
        ----------
        grid : float, str or Dataset, optional
            The width of a band in degrees, or any lat-lon target of `to_grid`, whose rows are the bands.
            By default they follow the source: 1 degree for ne30.
        lat : array_like, optional
            The middles of the bands, in place of `grid`.
        min_valid : float, default 0
            The share of a band that must be valid.
        **keywords
            The other options of `to_grid`, such as `vars`, `plev` and `fraction`.

        Examples
        --------
        >>> ds.remap.zonal_mean(2, plev="plev19")["U"].dims
        ('time', 'plev', 'lat')
        """
        return zonal_mean(self._data, grid, **keywords)

    def global_mean(self, **keywords: Any) -> Labeled:
        """The mean over all that the source covers, weighted by area. The options are those of `zonal_mean`.

        Examples
        --------
        >>> ds.remap.global_mean(vars="TS")["TS"].dims
        ('time',)
        """
        return global_mean(self._data, **keywords)

    def to_levels(self, **keywords: Any) -> Labeled:
        """Put fields on new levels, and leave them on their horizontal grid, which may be any grid or none.

        It takes `vars`, `backend`, and the options of `to_grid` that are about levels.

        Examples
        --------
        >>> ds.remap.to_levels(plev=[85000, 50000])["T"].dims
        ('time', 'plev', 'ncol')
        >>> ds.remap.to_levels(plev="plev19", extrapolate={"T": "ecmwf", "Z3": "ecmwf"})
        >>> ds["T"].remap.to_levels(plev="500hPa", pressure=ds["PMID"])
        """
        return to_levels(self._data, **keywords)

    def plot(self, name: Any = None, **keywords: Any) -> Any:
        """Draw a labelled map of one field, remapped to the resolution of the picture.

        Parameters
        ----------
        name : str, optional
            In a Dataset, the field to draw. Select one time and one level first, or give one level with `plev`.
        **keywords
            The options of `to_grid`, and those of xarray's `pcolormesh`, such as `ax`, `cmap`, `robust` and `levels`.
            With cartopy, `projection` is that of the map. `coastlines=False` leaves out the Earth's coasts.

        Returns
        -------
        Matplotlib's mesh, whose `.axes` and `.figure` can be worked on further.

        Examples
        --------
        >>> ds.isel(time=0).remap.plot("TS", cmap="RdYlBu_r")
        """
        return plot(self._data, name, **keywords)

    def explain(self, grid: Any = None, *, points: bool = False, **keywords: Any) -> "Explanation":
        """A table of what `to_grid` would do to each variable, and why. No field is read.

        It takes the arguments of `to_grid` or, with `points=True`, those of `to_points`. The table gives each field's
        grid, method and other steps, and the reason for each variable that is copied or dropped.

        Examples
        --------
        >>> ds.remap.explain(0.5, plev=[85000])["U"].steps
        'lev to plev (log); turned as a vector (U, V)'
        """
        from remapgpu import calls

        return calls.explained(self._data, keywords if grid is None else {"grid": grid, **keywords}, points)

    def __repr__(self) -> str:
        from remapgpu import calls

        return f"<remapgpu accessor>\n{calls.grids_in(self._data)}"

    def _repr_html_(self) -> str:
        from remapgpu import calls

        return calls.grids_in(self._data)._repr_html_()
