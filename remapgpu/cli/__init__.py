"""The `remapgpu` command. Each subcommand imports what it needs when it runs, so that help comes at once."""

import gc
import signal
import sys
import warnings
from functools import cache
from types import FrameType

from remapgpu.cli import startup
from remapgpu.errors import RemapError
from remapgpu.runtime.text import one_line


def main() -> None:
    """Run the command as the whole of this process."""
    arguments = sys.argv[1:]
    signal.signal(signal.SIGTERM, _terminate)
    warnings.showwarning = lambda message, *place, **more: _warn_once(str(message))
    startup.collect_less()
    startup.keep_freed_memory()
    startup.quieten_blas()
    startup.do_without_file_locks()
    if arguments[1:] and not {"-h", "--help"} & set(arguments):
        startup.skip_optional_imports()
    try:
        run(arguments)
    finally:
        # Python would spend a fifth of a second on collecting Numba's objects as it exits.
        gc.freeze()


def run(arguments: list[str]) -> None:
    from remapgpu.cli.commands import app
    from remapgpu.cli.flags import in_flags

    try:
        app(arguments, prog_name="remapgpu", obj=arguments)
    except (RemapError, OSError) as error:
        print(f"remapgpu: {one_line(in_flags(str(error)))}", file=sys.stderr)
        sys.exit(1)
    except MemoryError as error:
        print(f"remapgpu: Memory ran out. {one_line(error)}".rstrip(), file=sys.stderr)
        sys.exit(1)


@cache
def _warn_once(message: str) -> None:
    """Print each warning once. Python would repeat it for every slab of every file, with a line of our source."""
    print(f"remapgpu: warning: {one_line(message)}", file=sys.stderr)


def _terminate(number: int, frame: FrameType | None) -> None:
    """On SIGTERM, leave as Ctrl-C does, through the code that removes partial files."""
    sys.exit(128 + number)
