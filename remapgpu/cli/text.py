"""Text on its way to a terminal or a log."""


def printable(text: object) -> str:
    """Names and attributes come from files, and could hold a terminal's control codes."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in str(text))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
