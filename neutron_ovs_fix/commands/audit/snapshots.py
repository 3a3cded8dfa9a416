"""The options that say which hosts to read, and the surveys of their snapshots."""

from __future__ import annotations

import argparse
import gc
import logging
import time
from typing import TYPE_CHECKING, Any, Iterator, NamedTuple, Sequence

from neutron_ovs_fix.commands.audit.faults import firewalls
from neutron_ovs_fix.commands.audit.faults.survey import Survey, Surveyor
from neutron_ovs_fix.commands.audit.read import cloud, saved
from neutron_ovs_fix.commands.output import arguments
from neutron_ovs_fix.commands.output.progress import Progress
from neutron_ovs_fix.commands.output.status import Failure, missing_package
from neutron_ovs_fix.commands.output.text import printable

if TYPE_CHECKING:
    from neutron_ovs_fix.commands.audit.read.live import Switch

LOG = logging.getLogger(__name__)

POLLS_BETWEEN_SNAPSHOTS = 5
#: For a new rule, stock writes the whole filter of each port again, at about this rate.
_FILTERS_A_SECOND = 3
#: Objects made between two searches for garbage. With Python's default, a quarter of
#: the time goes into searching a host's flows, none of which is garbage.
_GARBAGE_THRESHOLD = 100_000


class Seen(NamedTuple):
    host: str
    #: Or why there is none.
    survey: Survey | Failure


class Snapshots:
    def __init__(self, args: argparse.Namespace, progress: Progress) -> None:
        if args.dumps and (args.config or args.wait is not None):
            raise Failure(
                "Saved dumps take no --config-file, --config-dir or --wait."
                " Repeat --config-file for each of the agent's files."
            )
        if args.no_cloud and args.cloud:
            raise Failure("Give either --no-cloud or the --os-* options.")
        asks = cloud.is_wanted(args.cloud) and not args.no_cloud
        api = cloud.Cloud(args.cloud, args.timeout) if asks else None
        self.surveyor = Surveyor(api, args.host)
        self._args, self._progress = args, progress
        gc.set_threshold(_GARBAGE_THRESHOLD)

    def of_dumps(self) -> Iterator[Seen]:
        """Drop each before asking for the next, and only one host is in memory."""
        for name, snapshot in saved.hosts(self._args.dumps):
            self._progress(f"Read {printable(name)}")
            if isinstance(snapshot, Failure):
                yield Seen(name, snapshot)
            else:
                yield Seen(name, self.surveyor.survey(snapshot, name))
            del snapshot

    def switch(self) -> Switch:
        # Imported here, so that saved dumps can be read without oslo.config.
        try:
            from neutron_ovs_fix.commands.audit.read.live import Switch
        except ModuleNotFoundError as error:
            if error.name != "oslo_config":
                raise
            raise missing_package("oslo.config", "Reading this host") from error
        return Switch(self._args.config, self._args.timeout)

    def of(self, switch: Switch) -> Survey:
        return self.surveyor.survey(switch.take_snapshot(), switch.host)

    def default_wait(self, switch: Switch, survey: Survey) -> int:
        """Time for an agent to notice a change and to act on it."""
        wait = POLLS_BETWEEN_SNAPSHOTS * max(switch.polling_interval, 1)
        if any(problem.kind in firewalls.KINDS for problem in survey.problems):
            return max(wait, len(survey.wiring.wired) // _FILTERS_A_SECOND)
        return wait

    def pause(self, seconds: int) -> None:
        LOG.debug("Next snapshot in %d s", seconds)
        self._progress(f"Next snapshot in {seconds} s")
        time.sleep(seconds)


def add_options(
    parser: argparse.ArgumentParser, argv: Sequence[str], default_wait: str
) -> None:
    parser.add_argument(
        "dumps",
        nargs="*",
        metavar="<dump>",
        help="saved flows and ports: files, - for standard input, or a folder, an"
        " archive or a sosreport for each host (default: this host)",
    )
    parser.add_argument(
        "--metrics-file",
        type=arguments.not_empty,
        metavar="<file>",
        help="write Prometheus textfile metrics, also when the run fails",
    )
    host = parser.add_argument_group("this host")
    add_config_options(host)
    host.add_argument(
        "--wait",
        type=arguments.whole_number(0),
        metavar="<seconds>",
        help=f"time between the two snapshots (default: {default_wait})",
    )
    add_cloud_options(parser.add_argument_group("the cloud"), argv)


def add_config_options(group: Any) -> None:
    for option, metavar in (("--config-file", "<file>"), ("--config-dir", "<folder>")):
        _collect(group, option, "config", metavar, "as given to the agent (repeatable)")
    group.add_argument(
        "--timeout",
        type=arguments.whole_number(1),
        default=60,
        metavar="<seconds>",
        help="give up if an answer takes longer (default: %(default)s)",
    )


def add_cloud_options(group: Any, argv: Sequence[str]) -> None:
    about = (
        "ask this cloud of clouds.yaml, as an admin; the other --os-* options and the"
        " OS_* variables work as for `openstack`"
    )
    _collect(group, "--os-cloud", "cloud", "<name>", about)
    # Only the SDK knows these options, and it takes longer to load than most audits
    # take to run. So it gets whichever were given, and refuses those that it lacks.
    given = {word.partition("=")[0] for word in argv if word.startswith("--os-")}
    for option in sorted(given - {"--os-cloud"}):
        _collect(group, option, "cloud", "<value>", argparse.SUPPRESS)
    group.add_argument(
        "--no-cloud", action="store_true", help="ignore the OS_* variables"
    )
    group.add_argument(
        "--host",
        type=arguments.not_empty,
        metavar="<name>",
        help="the host's name in the cloud (default: the agent's, or the folder's, or"
        " else the one that its ports are bound to)",
    )


def _collect(group: Any, option: str, dest: str, metavar: str, about: str) -> None:
    """Add an option that is handed on to a library, as the one word OPTION=VALUE."""

    def value(text: str) -> str:
        return f"{option}={arguments.not_empty(text)}"

    group.add_argument(
        option,
        action="append",
        default=[],
        dest=dest,
        type=value,
        metavar=metavar,
        help=about,
    )
