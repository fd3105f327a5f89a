"""The subcommands: parse, call, print."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from remapgpu.cli import flags
from remapgpu.cli.text import printable
from remapgpu.errors import RemapError
from remapgpu.version import VERSION

# Without Rich's help pages, which take as long to import as xarray does, and would read markup in users' text.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)

Overwrite = Annotated[bool, Option("--overwrite", help="Replace outputs that exist. An input is never replaced.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"remapgpu {VERSION}")
        raise typer.Exit


def _chunks(text: str) -> dict[str, int]:
    try:
        return {axis.strip(): int(length) for axis, length in (each.split("=") for each in flags.names(text))}
    except ValueError:
        raise RemapError(f"--chunks takes AXIS=N,..., such as time=8,lev=-1, not {text!r}.") from None


@app.callback()
def remapgpu(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    """Remap spectral-element climate output (E3SM, CAM-SE, ClimaCore) to lat-lon and other grids.

    \b
    Examples:
      remapgpu demo
      remapgpu info eam.h0.nc
      remapgpu convert eam.h0.nc -o latlon.nc
    """


@app.command()
@flags.taking(flags.TARGET | flags.OPTIONS)
def convert(
    context: typer.Context,
    inputs: Annotated[list[str], Argument(metavar="IN...", help="Files, Zarr stores, folders or patterns.")],
    output: Annotated[str, Option("-o", "--output", metavar="OUT", help="A file, a folder, or NAME.zarr.")],
    variables: Annotated[list[str] | None, Option("--vars", metavar="A,B", help="Write only these fields.")] = None,
    exclude: Annotated[list[str] | None, Option(metavar="A,B", help="Leave these variables out.")] = None,
    format: Annotated[
        str | None,
        Option("--format", metavar="NAME", help="netcdf4, netcdf4-classic, classic, 64bit-offset or 64bit-data."),
    ] = None,
    deflate: Annotated[int | None, Option(metavar="0-9", help="The level of compression. 0 is none.")] = None,
    significant_digits: Annotated[
        int | None, Option(metavar="N", help="Round fields to N digits, and compress them. This loses information.")
    ] = None,
    chunks: Annotated[
        str | None, Option(metavar="AXIS=N,...", help="The chunks of a Zarr store's fields. -1 is a whole axis.")
    ] = None,
    jobs: Annotated[
        int | None, Option("-j", "--jobs", metavar="N", help="The number of threads. By default, one for each core.")
    ] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Spread the files over a Dask cluster.")] = None,
    overwrite: Overwrite = False,
    skip_existing: Annotated[bool, Option("--skip-existing", help="Keep outputs that are up to date.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check every file and write nothing.")] = False,
    quiet: Annotated[bool, Option("-q", "--quiet", help="Print only failures.")] = False,
    points: Annotated[bool, Option("--points", help="Take --lat and --lon as points, not as axes.")] = False,
    **given: Any,
) -> None:
    """Remap files. By default the grid is read from each file, and its format and compression are kept.

    \b
    Examples:
      remapgpu convert eam.h0.nc -o latlon.nc
      remapgpu convert run/ -o latlon/ --grid 0.5 --deflate 1 --skip-existing
      remapgpu convert 'run/*.h1.*.nc' -o plev/ --vars T,U,V --plev 85000,50000
      remapgpu convert 'run/*.h1.*.nc' -o run.zarr --grid healpix:7
      remapgpu convert eam.h0.nc -o europe.nc --lat 35:70:0.25 --lon -10:40:0.25
    """
    keywords = flags.keywords(given)
    from remapgpu.batch import run as batch
    from remapgpu.cli.progress import Report

    with Report(quiet) as report:
        batch.convert(
            inputs,
            output,
            points=points,
            vars=flags.names(",".join(variables)) if variables else None,
            exclude=flags.names(",".join(exclude or [])),
            format=format,
            deflate=deflate,
            significant_digits=significant_digits,
            chunks=_chunks(chunks or ""),
            jobs=jobs,
            overwrite=overwrite,
            skip_existing=skip_existing,
            dry_run=dry_run,
            scheduler=scheduler,
            observer=report,
            command=shlex.join(["remapgpu", *(each for each in context.obj if len(inputs) < 2 or each not in inputs)]),
            **keywords,
        )


@app.command()
@flags.taking(flags.TARGET | flags.OPTIONS)
def info(
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="The file to describe.")] = None, **given: Any
) -> None:
    """Show what convert would do to each variable of a file, and why. With no file, show the CPUs and the GPU.

    \b
    Examples:
      remapgpu info
      remapgpu info eam.h0.nc --grid 2 --plev 85000
    """
    keywords = flags.keywords(given)
    from remapgpu.cli import describe

    describe.show(describe.machine() if file is None else describe.file(file, keywords))


@app.command()
@flags.taking(flags.TARGET)
def weights(
    file: Annotated[str, Argument(metavar="FILE", help="A file on the source grid, or the grid's name.")],
    output: Annotated[Path, Option("-o", "--output", metavar="MAP", help="The map file to write.")],
    overwrite: Overwrite = False,
    **given: Any,
) -> None:
    """Write a map file, for ncremap -m or --weights. Its method must be linear, such as conservative or bilinear.

    \b
    Examples:
      remapgpu weights eam.h0.nc -o map.nc --method conservative
      remapgpu weights ne30pg2 -o map.nc --grid 0.5
    """
    keywords = flags.keywords(given)
    from remapgpu.batch.maps import write_weights

    print(printable(f"Wrote {output}: {write_weights(file, output, overwrite, keywords)}"))


@app.command()
@flags.taking(flags.TARGET | flags.FOR_PLOTS)
def plot(
    file: Annotated[Path, Argument(metavar="FILE", help="The file to read.")],
    name: Annotated[str, Argument(metavar="VAR", help="The field to draw.")],
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="PICTURE", help="The picture to write. By default, VAR.png.")
    ] = None,
    isel: Annotated[
        str | None, Option(metavar="AXIS=N,...", help="What to draw. By default, the first time and the lowest level.")
    ] = None,
    cmap: Annotated[str | None, Option(metavar="NAME", help="One of Matplotlib's colour maps.")] = None,
    vmin: Annotated[float | None, Option(help="The value at the bottom of the colour scale.")] = None,
    vmax: Annotated[float | None, Option(help="The value at the top of the colour scale.")] = None,
    robust: Annotated[bool, Option("--robust", help="Let the colours span the 2nd to the 98th percentile.")] = False,
    coastlines: Annotated[bool, Option(help="Draw the Earth's coasts.")] = True,
    overwrite: Overwrite = False,
    **given: Any,
) -> None:
    """Draw a map of one field.

    \b
    Examples:
      remapgpu plot eam.h0.nc TS -o map.png
      remapgpu plot eam.h0.nc T --plev 500hPa --isel time=-1 --cmap RdYlBu_r
    """
    drawing = {"cmap": cmap, "vmin": vmin, "vmax": vmax, "robust": robust, "coastlines": coastlines}
    keywords = flags.keywords(given) | drawing
    from remapgpu.cli.picture import draw

    print(printable(draw(file, name, output, isel or "", overwrite, keywords)))


@app.command()
def demo(folder: Annotated[Path, Argument(help="Where to put its three files.")] = Path("remapgpu-demo")) -> None:
    """Write a small E3SM-style file, convert it, draw it, and report the error against the exact field."""
    from remapgpu.cli.demo import run

    run(folder)
