"""The base of subcommands that print rows and exit with a Status."""

from __future__ import annotations

import argparse
from typing import Any, Iterable, Sequence

from cliff import lister

from neutron_ovs_fix.commands.output import text
from neutron_ovs_fix.commands.output.status import Status


class Report(lister.Lister):
    """A cliff Lister whose take_action() also sets self.status."""

    status = Status.UNKNOWN

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = super().get_parser(prog_name)
        # Or a slip such as --del would be taken for the option that deletes.
        parser.allow_abbrev = False
        return parser

    def run(self, parsed_args: argparse.Namespace) -> int:
        super().run(parsed_args)
        return int(self.status)

    def produce_output(
        self,
        parsed_args: argparse.Namespace,
        column_names: Sequence[str],
        data: Iterable[Sequence[Any]],
    ) -> int:
        # JSON and YAML have escapes of their own, which lose nothing.
        if parsed_args.formatter not in ("json", "yaml"):
            csv = parsed_args.formatter == "csv"
            safe = text.spreadsheet_cell if csv else text.printable
            data = [
                [safe(cell) if isinstance(cell, str) else cell for cell in row]
                for row in data
            ]
        super().produce_output(parsed_args, column_names, data)
        return 0
