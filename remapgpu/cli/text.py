"""Text on its way to a terminal or a log."""

from remapgpu.runtime.text import one_line


def printable(text: object) -> str:
    """Text of several lines, in which a terminal's control codes are spelt out."""
    return "\n".join(map(one_line, str(text).split("\n")))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
