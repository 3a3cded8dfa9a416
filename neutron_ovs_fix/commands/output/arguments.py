"""Types for argparse that refuse bad values in plain words."""

from __future__ import annotations

import argparse
from typing import Callable


def whole_number(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) < 2**31):
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a whole number from {least} to {2**31 - 1}"
            )
        return int(text)

    return parse


def not_empty(text: str) -> str:
    """An unset shell variable must not pass for an option that was left out."""
    if not text.strip():
        raise argparse.ArgumentTypeError("must not be empty")
    return text
