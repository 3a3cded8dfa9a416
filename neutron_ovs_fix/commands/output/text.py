"""Keep text that users wrote from acting as anything but text."""


def printable(text: str) -> str:
    """Spell out control and invisible characters, as Python would: ESC is \\x1b."""
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() else char.encode("unicode_escape").decode()
        for char in text
    )


def spreadsheet_cell(text: str) -> str:
    """Like printable(), and a spreadsheet will not take it for a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
