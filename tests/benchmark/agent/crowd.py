"""A security group with thousands of members on other hosts, which come and go.

One server cannot make ten changes a second on a small machine, and would take the CPU
from the agent if it tried. So the members are copied in its database, and each change
is made there and pushed over the broker with Neutron's own client.
"""

import concurrent.futures
import contextlib
import ipaddress
import itertools
import statistics
import threading
import time
import uuid

import oslo_messaging
import pymysql
from neutron import objects
from neutron.api.rpc.handlers import resources_rpc
from neutron.conf import service
from neutron_lib import context, rpc
from oslo_config import cfg

from tests.benchmark.agent import full_host

#: Changes each second, and how many of the members make them.
RATE, RESTLESS = 10, 100
#: It is past the far network's subnet, so that the server has given none of these.
_FIRST_ADDRESS = ipaddress.ip_address("198.19.128.1")
#: The tables that hold a port, each with its column for the port's id.
_TABLES = {
    "ports": "id",
    "ipallocations": "port_id",
    "ml2_port_bindings": "port_id",
    "portsecuritybindings": "port_id",
    "securitygroupportbindings": "port_id",
}


def _insert(cursor, table, template, changes):
    columns = ", ".join(f"`{name}`" for name in template)
    cursor.executemany(
        f"INSERT INTO {table} ({columns}) VALUES ({', '.join(['%s'] * len(template))})",
        [[change.get(k, v) for k, v in template.items()] for change in changes],
    )


def _copy_port(cursor, port_id, count):
    """Returns the ids of the copies."""
    cursor.execute("SELECT MAX(id) + 1000 AS first FROM standardattributes")
    first = cursor.fetchone()["first"]
    copies = [
        {
            "id": (id_ := str(uuid.uuid4())),
            "port_id": id_,
            "standard_attr_id": first + number,
            "mac_address": f"02:00:00:00:{number // 256:02x}:{number % 256:02x}",
            "ip_address": str(_FIRST_ADDRESS + number),
        }
        for number in range(count)
    ]
    cursor.execute(
        "SELECT s.* FROM standardattributes s JOIN ports p ON s.id = standard_attr_id "
        "WHERE p.id = %s",
        port_id,
    )
    numbers = [{"id": copy["standard_attr_id"]} for copy in copies]
    _insert(cursor, "standardattributes", cursor.fetchone(), numbers)
    for table, column in _TABLES.items():
        cursor.execute(f"SELECT * FROM {table} WHERE {column} = %s", port_id)
        _insert(cursor, table, cursor.fetchone(), copies)
    return [copy["id"] for copy in copies]


def _connect(rig):
    """Returns a context, and a client that pushes ports to every agent."""
    service.register_service_opts(service.RPC_EXTRA_OPTS, cfg.CONF)
    cfg.CONF([], default_config_files=[], default_config_dirs=[])
    objects.register_objects()
    oslo_messaging.set_transport_defaults(control_exchange="neutron")
    url = rig.host.cloud.queue.url()
    rpc.TRANSPORT = oslo_messaging.get_rpc_transport(cfg.CONF, url)
    topic = resources_rpc.resource_type_versioned_topic("Port")
    client = resources_rpc.ResourcesPushRpcApi().client
    pusher = client.prepare(fanout=True, topic=topic, version="1.1")
    return context.ContextBase(is_admin=True), pusher


class Crowd:
    def __init__(self, rig, members):
        """Fill the group up to this many. Only an agent that starts later sees them."""
        self._rig, self._lock = rig, threading.Lock()
        self._cursor = rig.connect().cursor(pymysql.cursors.DictCursor)
        template = rig.far_port(security_groups=[rig.group])
        present = self._cursor.execute(
            "SELECT 1 FROM securitygroupportbindings WHERE security_group_id = %s",
            rig.group,
        )
        ids = _copy_port(self._cursor, template["id"], members - present)
        self._context, self._client = _connect(rig)
        self._probe, *self._restless = resources_rpc.ResourcesPullRpcApi().bulk_pull(
            self._context, "Port", {"id": ids[: RESTLESS + 1]}
        )

    def _join_or_leave(self, port):
        group = self._rig.group
        port.security_group_ids = set(port.security_group_ids) ^ {group}
        port.revision_number += 1
        change = (
            "INSERT INTO securitygroupportbindings SET port_id=%s, security_group_id=%s"
            if port.security_group_ids
            else "DELETE FROM securitygroupportbindings "
            "WHERE port_id = %s AND security_group_id = %s"
        )
        with self._lock:
            self._cursor.execute(change, (port.id, group))
            self._cursor.execute(
                "UPDATE standardattributes SET revision_number = %s, updated_at = "
                "UTC_TIMESTAMP() WHERE id = "
                "(SELECT standard_attr_id FROM ports WHERE id = %s)",
                (port.revision_number, port.id),
            )
            resources = [port.obj_to_primitive()]
            self._client.cast(
                self._context, "push", resource_list=resources, event_type="updated"
            )

    @contextlib.contextmanager
    def _coming_and_going(self):
        done = threading.Event()

        def change():
            started = time.monotonic()
            for number, port in enumerate(itertools.cycle(self._restless)):
                if done.wait(started + number / RATE - time.monotonic()):
                    return number / (time.monotonic() - started)
                self._join_or_leave(port)

        with concurrent.futures.ThreadPoolExecutor() as pool:
            rate = pool.submit(change)
            try:
                yield rate
            finally:
                done.set()

    def _delay(self):
        """From one member's change until the switch shows it."""
        started, port = time.monotonic(), self._probe
        self._join_or_leave(port)
        address = port.fixed_ips[0].ip_address
        full_host.wait_for_member(self._rig, address, bool(port.security_group_ids))
        return time.monotonic() - started

    def _sample(self, guests, seconds):
        """The times of the plugs, and of as many changes of a member."""
        plugs, delays, started = [], [], time.monotonic()
        for number, guest in enumerate(guests, 1):
            plugs.append(full_host.one_plug(self._rig, guest))
            for share in number - 0.5, number:
                due = started + seconds * share / len(guests)
                time.sleep(max(0, due - time.monotonic()))
                if share < number:
                    delays.append(self._delay())
        return plugs, delays

    def measure(self, guests, seconds):
        """Half the guests are plugged before the members move, and half meanwhile."""
        half = len(guests) // 2
        quiet, _delays = self._sample(guests[:half], 6 * half)
        before = self._rig.cpu_seconds()
        with self._coming_and_going() as rate:
            plugs, delays = self._sample(guests[half:], seconds)
        spent = self._rig.cpu_seconds() - before
        return {
            "Changes each second": rate.result(),
            "One plug while the group is quiet, median (s)": statistics.median(quiet),
            "One plug meanwhile, median (s)": statistics.median(plugs),
            "A member's change meanwhile, median (s)": statistics.median(delays),
            "A member's change meanwhile, longest (s)": max(delays),
            "A member's change at the end (s)": self._delay(),
            "The agent's CPU meanwhile (%)": spent / seconds * 100,
        }
