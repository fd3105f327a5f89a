"""The `remapgpu` command. Each subcommand imports what it needs when it runs, so that help comes at once."""

import signal
import sys
from types import FrameType

from remapgpu.errors import RemapError


def main(arguments: list[str] | None = None) -> None:
    from remapgpu.cli.commands import app
    from remapgpu.cli.text import printable

    signal.signal(signal.SIGTERM, _terminate)
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        app(arguments, prog_name="remapgpu", obj=arguments)
    except (RemapError, OSError) as error:
        sys.exit(f"remapgpu: {printable(error)}")


def _terminate(number: int, frame: FrameType | None) -> None:
    """Leave as Ctrl-C does, through the code that removes partial files."""
    sys.exit(128 + number)
