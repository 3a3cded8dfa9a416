"""Find the agent's socket, and put one request to it."""

from __future__ import annotations

import json
import socket
from typing import Any, Sequence

from neutron_ovs_fix.commands.output.status import Failure, missing_package

#: The agent gives up at the timeout, and must have the time to say what it waited for.
_GRACE = 2
#: The agent reads no longer request.
_LONGEST_REQUEST = 4096


def socket_path(config_arguments: Sequence[str]) -> str:
    """As the agent works it out from the same files."""
    try:
        from oslo_config import cfg
    except ModuleNotFoundError as error:
        raise missing_package("oslo.config", "Finding the agent's socket") from error
    conf = cfg.ConfigOpts()
    conf.register_opt(cfg.StrOpt("state_path", default="/var/lib/neutron"))
    option = cfg.StrOpt("control_socket", default="$state_path/ovs-fix.sock")
    conf.register_opt(option, "ovs_fix")
    try:
        conf(list(config_arguments), "neutron", "neutron-openvswitch-agent")
        path: str = conf.ovs_fix.control_socket
    except (cfg.Error, OSError, ValueError) as error:
        raise Failure(f"Cannot read the agent's configuration: {error}") from error
    if not path:
        raise Failure("[ovs_fix] control_socket is empty, so the agent has no socket.")
    return path


def ask(path: str, command: str, port: str | None, timeout: int) -> dict[str, Any]:
    """Returns the answer's `columns`, `rows` and exit `status`."""
    request = json.dumps({"command": command, "port": port, "timeout": timeout})
    if len(request) > _LONGEST_REQUEST:
        raise Failure("That is too long for a port's ID, interface, MAC or address.")
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout + _GRACE)
            connection.connect(path)
            connection.sendall(request.encode())
            with connection.makefile("rb") as stream:
                answer: dict[str, Any] = json.load(stream)
    except (FileNotFoundError, ConnectionRefusedError) as error:
        raise Failure(
            f"No agent listens at {path}. It is stopped, is the stock agent, is still"
            " starting, or has logged why it has no socket. Give its --config-file,"
            " and in a container run this command there."
        ) from error
    except PermissionError as error:
        raise Failure(f"Only root and the agent's user may open {path}.") from error
    except socket.timeout as error:
        raise Failure(
            f"The agent has not answered in {timeout} s. It may yet carry an order out."
        ) from error
    except (ValueError, ConnectionError) as error:
        raise Failure("The agent has ended before it had answered.") from error
    except OSError as error:
        raise Failure(f"Cannot ask the agent at {path}: {error}") from error
    if "error" in answer:
        raise Failure(answer["error"])
    return answer
