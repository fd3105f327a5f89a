"""Names come from files and users, and could hold line breaks or a terminal's control codes."""


def one_line(text: object) -> str:
    """The text, with everything that isn't printable spelt out as Python spells it."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))
