"""The exit codes of every subcommand."""

import enum


class Status(enum.IntEnum):
    CLEAN = 0
    #: Something was found, and is still there.
    FOUND = 1
    #: The command could not tell. Every error ends here, never in FOUND.
    UNKNOWN = 2


class Failure(Exception):
    """An error whose message is all that the user needs to read."""


def missing_package(name: str, purpose: str) -> Failure:
    return Failure(f"{purpose} needs the Python package {name}: pip install {name}")
