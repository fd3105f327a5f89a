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
    """What `ds.remap` is, on every Dataset and DataArray once remapgpu is imported.

    The source grid is recognised from the data's latitude and longitude. Print `ds.remap` to see which was found.
    """

    def __init__(self, data: Labeled) -> None:
        self._data: Labeled = data

    def to_grid(self, grid: Any = None, **keywords: Any) -> Labeled:
        """Remap to a latitude-longitude grid, a model's own grid, HEALPix or a mesh.

        Every argument is optional. The other calls take the same keywords, which are explained only here.

        Parameters
        ----------
        grid : float, (int, int), str, path, Dataset or Grid, optional
            The target. It is the width of a cell in degrees; a shape, `(nlat, nlon)`; a name such as `"ne30pg2"`,
            `"F128"` or `"healpix:8"`; or a Dataset or a file on any grid, whose names the result then takes.
            The default is a lat-lon grid of the source's resolution: 1 degree for ne30, and 0.25 for ne120.
        lat, lon : array_like, optional
            The target's axes in degrees, in place of `grid`. They may cover a region, and may run either way.
        x, y : array_like, optional
            The target's axes, where the source is a plane or a box. An x-z slice takes `x` alone.
        vars : str or list of str, optional
            The only fields to remap. Whatever they need, such as `lat`, `lon`, `PS` or the other component of a wind,
            is still read. The result also keeps `PS` beside fields on hybrid levels, and the fields' fraction.
        method : str or dict, default "auto"
            One of `"auto"`, `"bounded"`, `"spectral"`, `"bilinear"`, `"nearest"`, `"conservative"` and
            `"conservative_smooth"`, or a dict of them by variable. `"auto"` takes means over cells where the source
            holds such means or the target is coarse, interpolates otherwise, and never averages integers.
        min_valid : float, default 0.5
            Beside missing data, the share of a target's weight that must be valid. Below it the result is NaN.
        vectors : list of (str, str) or False, optional
            The (east, north) pairs to remap as vectors. By default, known pairs such as `U` and `V` are found.
            `False` treats every variable as a scalar.
        fraction : str, dict or False, optional
            The variable that says what part of each cell the fields stand for, or a dict of such names by field.
            By default a land model's fields are weighted by its `landfrac`, and no others are. `False` weights nothing.
        plev : array_like, str, Dataset or path, optional
            New pressure levels. They are numbers in Pa; text with units, such as `"850hPa"`; one of the sets `"plev8"`,
            `"plev19"`, `"plev39"` and `"era5"`; or a Dataset or a file that is on such levels.
        z : array_like, optional
            New altitudes above sea level, in m or with units, as in `"2km"`.
        z_reference : array_like, optional
            New terrain-following heights in m, for which 0 is the ground.
        levels : Dataset or path, optional
            Another model's output, whose hybrid levels are the new ones. They lie over the source's surface pressure.
        pressure, height : str, DataArray, Dataset or path, optional
            The source's pressure or height, where it isn't found by itself. Give the name of its variable, its values,
            or a Dataset or a file that holds what the data lacks. A `Remapper` takes only a name.
        vertical_method : str, optional
            How to interpolate between levels. The default is `"log"` for pressures and `"linear"` for heights.
            `"cell"` is ClimaCore's rule.
        extrapolate : str or dict, optional
            What a new level gets if it is below or above the source's levels: `"none"` for NaN, `"nearest"`, `"linear"`
            or `"ecmwf"`, or a dict of them by variable. The default is NaN or, with `levels`, the nearest value.
            `"ecmwf"` carries temperature and geopotential height below the ground by ECMWF's formulas.
        source : str, path, Dataset or Grid, optional
            The source grid, where the coordinates don't settle it: a name such as `"ne30pg2"`, a mesh file, or other
            output on the same grid.
        weights : path, optional
            A map file from TempestRemap, ESMF, NCO or CDO, which brings its own target and method. xESMF's files
            hold no grids, so they need `grid`, or `lat` and `lon`.
        backend : {"auto", "cpu", "cuda"}, default "auto"
            Where to compute. `"auto"` uses a GPU where that is faster. `"cuda"` raises `BackendError` if it can't run.

        Returns
        -------
        Dataset or DataArray
            The same kind of object, on the same kind of array. The target's axes stand where the source's stood.

        Examples
        --------
        Choose a target:

        >>> ds.remap.to_grid()
        >>> ds.remap.to_grid(0.5, vars=["T", "U"])
        >>> ds.remap.to_grid(lat=np.arange(30, 60), lon=np.arange(-20, 40))
        >>> ds.remap.to_grid("healpix:5")
        >>> ds.remap.to_grid(2).remap.to_grid(ds)
        >>> box.remap.to_grid(x=np.linspace(0, 1e4, 101), y=np.linspace(0, 5e3, 51))

        Go to new levels in the same call:

        >>> ds.remap.to_grid(plev=[85000, 50000], extrapolate="ecmwf")
        >>> ds.remap.to_grid(plev=["850hPa", "500hPa"], pressure="PMID", vertical_method="linear")
        >>> ds.remap.to_grid(plev="plev19").remap.to_grid(ds, levels=ds)
        >>> ds.remap.to_grid(z=[1000, 5000], height="Z3")
        >>> checkpoint.remap.to_grid(z_reference=[0, 500, 2000], vertical_method="cell")

        Override what would be found or chosen:

        >>> ds.remap.to_grid(0.5, method={"PRECT": "bilinear"})
        >>> ds.remap.to_grid((90, 180), method="conservative", min_valid=0.9)
        >>> ds.remap.to_grid(vectors=[("U", "V"), ("flux_e", "flux_n")])
        >>> ds.assign(OCNFRAC=1 - ds["LANDFRAC"]).remap.to_grid(fraction={"SST": "OCNFRAC"})
        >>> without_coordinates.remap.to_grid(source="ne30pg2")
        >>> ds.remap.to_grid(weights="map_ne30np4_to_180x360.nc")
        >>> ds.remap.to_grid(backend="cuda")
        """
        return to_grid(self._data, grid, **keywords)

    def to_points(self, track: Any = None, **keywords: Any) -> Labeled:
        """Sample the fields at stations, along a track, or at any other points.

        Parameters
        ----------
        track : Dataset, DataFrame or path, optional
            A table of points with `lat` and `lon`, whose labels the result keeps. A path is that of a CSV or a netCDF
            file. If the table has `time`, `plev` or `z`, each point is sampled at its own. A point gives NaN if its
            position is missing, or if it lies outside the data's times.
        lat, lon : array_like or DataArray, optional
            The points in degrees, in place of `track`. The result takes the axes and coordinates of DataArrays.
            Plain lists give it an axis called `point`.
        x, y : array_like or DataArray, optional
            The points, where the source is a plane.
        time : array_like, optional
            Each point's own time, beside `lat` and `lon`. A `plev` or `z` along the points' axis is their own too.
        **keywords
            The other keywords of `to_grid`.

        Examples
        --------
        >>> ds.remap.to_points(lat=[51.5, 40.7], lon=[-0.1, -74.0])
        >>> ds.remap.to_points(stations)
        >>> ds.remap.to_points(lat=stations.lat, lon=stations.lon, plev=[85000, 50000])
        """
        return to_points(self._data, track, **keywords)

    def zonal_mean(self, grid: Any = None, **keywords: Any) -> Labeled:
        """Average over bands of latitude, by area, straight from the source's own grid.

        Missing values are left out, and fields are weighted by their fraction, as in `to_grid`. A wind's mean is that
        of its east and north components.

        Parameters
        ----------
        grid : float, str or Dataset, optional
            The width of a band in degrees, or any lat-lon target of `to_grid`, whose rows are then the bands.
            By default they follow the source's resolution: 1 degree for ne30.
        lat : array_like, optional
            The middles of the bands, in place of `grid`.
        min_valid : float, default 0
            The share of a band that must be valid. By default, a band with any valid data has a mean.
        **keywords
            The other keywords of `to_grid`, such as `vars`, `plev` and `fraction`.

        Examples
        --------
        >>> ds.remap.zonal_mean(2, plev="plev19")["U"].dims
        ('time', 'plev', 'lat')
        """
        return zonal_mean(self._data, grid, **keywords)

    def global_mean(self, **keywords: Any) -> Labeled:
        """Average over all that the source covers, by area.

        It takes the keywords of `zonal_mean`, except for `grid` and `lat`.

        Examples
        --------
        >>> ds.remap.global_mean(vars="TS")["TS"].dims
        ('time',)
        """
        return global_mean(self._data, **keywords)

    def to_levels(self, **keywords: Any) -> Labeled:
        """Put fields on new levels, and leave them on their horizontal grid, which may be any grid or none.

        It needs one of `plev`, `z`, `z_reference` and `levels`. It also takes `pressure`, `height`, `vertical_method`,
        `extrapolate`, `min_valid`, `vars` and `backend`, all as in `to_grid`.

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
            The keywords of `to_grid`, and those of xarray's `pcolormesh`, such as `ax`, `cmap`, `robust` and `levels`.
            With cartopy, `projection` is that of the map. `coastlines=False` leaves out the Earth's coasts.

        Returns
        -------
        matplotlib.collections.QuadMesh
            What was drawn. Its `.axes` and `.figure` can be worked on further.

        Examples
        --------
        >>> ds.isel(time=0).remap.plot("TS", cmap="RdYlBu_r")
        """
        return plot(self._data, name, **keywords)

    def explain(self, grid: Any = None, *, points: bool = False, **keywords: Any) -> "Explanation":
        """Show what `to_grid` would do to each variable, and why, without reading any field.

        It takes the arguments of `to_grid` or, with `points=True`, those of `to_points`. The table gives each field's
        grid, method and other steps, and the reason for each variable that is copied or dropped.

        Returns
        -------
        Explanation
            A table to print, or to let a notebook show. Index it by a variable's name to get that row, which has the
            fields `variable`, `axes`, `grid`, `method` and `steps`.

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
