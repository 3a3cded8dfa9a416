"""The neutron-ovs-fix command. It must start where Neutron cannot be imported."""

from __future__ import annotations

import logging
import sys
from importlib import metadata
from typing import Sequence

from cliff import app, commandmanager

from neutron_ovs_fix import VERSION
from neutron_ovs_fix.commands.output.status import Status, missing_package
from neutron_ovs_fix.commands.output.text import printable

_PACKAGE = "neutron_ovs_fix.commands"
#: Each is imported only when it is run, or when --help lists it.
COMMANDS = {
    "agent history": "agent.command:AgentHistory",
    "agent port": "agent.command:AgentPort",
    "agent quarantine": "agent.command:AgentQuarantine",
    "agent release": "agent.command:AgentRelease",
    "agent resync": "agent.command:AgentResync",
    "agent status": "agent.command:AgentStatus",
    "audit": "audit.command:Audit",
    "check": "check.command:Check",
    "diagnose": "diagnose.command:Diagnose",
    "fleet": "fleet.command:Fleet",
    "leaked-ports": "leaked_ports.command:LeakedPorts",
    "preview": "preview.command:Preview",
    "restore-ports": "leaked_ports.restore.command:RestorePorts",
    "trace": "trace.command:Trace",
}
#: The packages that pip knows by another name than `import` does.
_DISTRIBUTIONS = {"openstack": "openstacksdk"}


def _make_printable(record: logging.LogRecord) -> bool:
    # Errors quote servers and files, and through them users.
    record.msg, record.args = printable(record.getMessage()), ()
    return True


class App(app.App):
    NAME = "neutron-ovs-fix"

    def __init__(self) -> None:
        manager = commandmanager.CommandManager("neutron_ovs_fix.cli")
        for name, target in COMMANDS.items():
            manager.commands[name] = metadata.EntryPoint(
                name, f"{_PACKAGE}.{target}", ""
            )
        super().__init__(
            "Find and remove what OpenStack networking left behind.",
            VERSION,
            manager,
            deferred_help=True,
        )
        self.arguments: list[str] = []
        self._concluded = False

    def run(self, argv: list[str]) -> int:
        self.arguments = _command_first(argv)
        result = super().run(self.arguments)
        # cliff exits 1 on an error. Here, 1 says that something was found.
        return int(Status.UNKNOWN) if result == 1 and not self._concluded else result

    def run_subcommand(self, argv: list[str]) -> int:
        # cliff reports what a command raises, but not what its loading does.
        try:
            return int(super().run_subcommand(argv))
        except ImportError as error:
            self.LOG.error("%s", _why_not_loaded(argv[0], error))
            return int(Status.UNKNOWN)

    def clean_up(self, cmd: object, result: int, err: BaseException | None) -> None:
        self._concluded = err is None

    def configure_logging(self) -> None:
        super().configure_logging()
        root = logging.getLogger()
        if self.options.verbose_level < 2:
            # Or the libraries would format every response for nobody to read.
            root.setLevel(logging.INFO)
        for handler in root.handlers:
            handler.addFilter(_make_printable)

    def interact(self) -> None:
        self.parser.error(f"choose a command: {', '.join(COMMANDS)}")


def _why_not_loaded(command: str, error: ImportError) -> str:
    name = error.name or ""
    if isinstance(error, ModuleNotFoundError) and name.isidentifier():
        return str(missing_package(_DISTRIBUTIONS.get(name, name), command))
    return f"Cannot load {command}: {error}"


def _command_first(argv: list[str]) -> list[str]:
    """Allow --os-cloud and its kin before the command, as `openstack` does."""
    for index in range(len(argv)):
        before = argv[index - 1] if index else ""
        is_value = before.startswith("--os-") and "=" not in before
        end = index + 1 + (" ".join(argv[index : index + 2]) in COMMANDS)
        name = " ".join(argv[index:end])
        if name in (*COMMANDS, "help") and not is_value:
            return [*name.split(), *argv[:index], *argv[end:]]
    return argv


def main(argv: Sequence[str] | None = None) -> int:
    return App().run(list(sys.argv[1:] if argv is None else argv))


if __name__ == "__main__":
    sys.exit(main())
