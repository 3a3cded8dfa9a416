"""One line on a terminal that says how far a long job is."""

from __future__ import annotations

import contextlib
from typing import Callable, Iterator, TextIO

Progress = Callable[[str], None]

_CLEAR_LINE = "\r\x1b[K"


@contextlib.contextmanager
def progress_line(stream: TextIO, wanted: bool = True) -> Iterator[Progress]:
    """Yield a function that rewrites the line. A pipe or a log gets nothing."""
    shown = wanted and stream.isatty()

    def show(message: str) -> None:
        if shown:
            stream.write(_CLEAR_LINE + message)
            stream.flush()

    try:
        yield show
    finally:
        show("")
