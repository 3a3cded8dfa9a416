"""The addresses and configuration files of the compute cloud."""

import configparser
import json
import os
import sys
from pathlib import Path

from tests.sandbox.backends import MariaDB, RabbitMQ
from tests.sandbox.processes import STATE

#: The virtual environment that has Nova and the other services.
PREFIX = Path(os.environ.get("SANDBOX_NOVA", sys.prefix))
ETC = STATE / "compute"
#: A link to the database's socket. Without it, the far cell is down.
FAR_SOCKET = ETC / "far.sock"
HOST = "hypervisor"
#: Ports bind here too, but no compute service runs until a test starts one.
OTHER_HOST = "other-hypervisor"
#: Neutron hides routers, agents and bindings from this role, even with admin beside it.
BLINKERED = "blinkered"
IMAGE = "11111111-1111-4111-8111-111111111111"
PASSWORD = "sandbox"
PORTS = {
    "keystone": 5000,
    "glance": 9292,
    "placement": 8778,
    "nova": 8774,
    "neutron": 9696,
    "octavia": 9876,
}
#: Nova and Octavia reach Neutron only through a proxy on this port.
NOVA_TO_NEUTRON = 19696


def url(service):
    return f"http://127.0.0.1:{PORTS[service]}"


def database(name):
    socket = f"&unix_socket={FAR_SOCKET}" if name == "nova_far" else ""
    return f"mysql+pymysql://root@127.0.0.1/{name}?charset=utf8{socket}"


def _paste(service, name="api-paste.ini"):
    return PREFIX / "etc" / service / name


SERVICE_USER = {
    "auth_type": "password",
    "auth_url": url("keystone") + "/v3",
    "username": "admin",
    "password": PASSWORD,
    "project_name": "admin",
    "user_domain_id": "default",
    "project_domain_id": "default",
}
_COMMON = {
    "keystone_authtoken": {**SERVICE_USER, "interface": "public"},
    "oslo_concurrency": {"lock_path": ETC},
}
_FILES = {
    "keystone/keystone.conf": {
        "database": {"connection": database("keystone")},
        "cache": {"enabled": True, "backend": "dogpile.cache.memory"},
        "identity": {"password_hash_rounds": 4},
        "token": {"expiration": 86400},
        "fernet_tokens": {"key_repository": ETC / "fernet"},
        "fernet_receipts": {"key_repository": ETC / "fernet"},
    },
    "glance/glance-api.conf": {
        **_COMMON,
        "DEFAULT": {"enabled_backends": "files:file"},
        "database": {"connection": database("glance")},
        "glance_store": {"default_backend": "files"},
        "files": {"filesystem_store_datadir": ETC / "images"},
        "os_glance_staging_store": {"filesystem_store_datadir": ETC / "staging"},
        "os_glance_tasks_store": {"filesystem_store_datadir": ETC / "tasks"},
        "paste_deploy": {
            "flavor": "keystone",
            "config_file": _paste("glance", "glance-api-paste.ini"),
        },
    },
    "placement/placement.conf": {
        **_COMMON,
        "placement_database": {
            "connection": database("placement"),
            "sync_on_startup": True,
        },
    },
    "neutron/neutron.conf": {
        **_COMMON,
        "DEFAULT": {
            "transport_url": RabbitMQ.url(),
            "state_path": ETC,
            "api_paste_config": _paste("neutron"),
            "core_plugin": "ml2",
            "service_plugins": "router,trunk,port_forwarding",
            # No agent runs. One row in the database lets ports bind.
            "agent_down_time": 1000000,
            "dhcp_agent_notification": False,
            "notify_nova_on_port_status_changes": False,
            "notify_nova_on_port_data_changes": False,
        },
        "database": {"connection": database("neutron")},
        "oslo_policy": {"policy_file": ETC / "neutron/policy.yaml"},
        "ml2": {
            "type_drivers": "local",
            "tenant_network_types": "local",
            "project_network_types": "local",
            "mechanism_drivers": "openvswitch",
            "extension_drivers": "port_security",
        },
    },
    "nova/nova.conf": {
        **_COMMON,
        "DEFAULT": {
            "transport_url": RabbitMQ.url(),
            "state_path": ETC,
            "host": HOST,
            "my_ip": "127.0.0.1",
            "compute_driver": "fake.FakeDriverWithoutFakeNodes",
            "vif_plugging_timeout": 0,
            "vif_plugging_is_fatal": False,
            "service_down_time": 3600,
            # A plain delete is then a soft one. forceDelete is the real thing.
            "reclaim_instance_interval": 86400,
        },
        "database": {"connection": database("nova"), "max_retries": 1},
        "api_database": {"connection": database("nova_api")},
        "wsgi": {"api_paste_config": _paste("nova")},
        "conductor": {"workers": 1},
        "scheduler": {"workers": 1},
        "quota": {"driver": "nova.quota.NoopQuotaDriver"},
        "glance": {"endpoint_override": url("glance")},
        "placement": SERVICE_USER,
        "service_user": {**SERVICE_USER, "send_service_user_token": True},
        "neutron": {
            **SERVICE_USER,
            "endpoint_override": f"http://127.0.0.1:{NOVA_TO_NEUTRON}",
        },
    },
    "octavia/octavia.conf": {
        **_COMMON,
        "DEFAULT": {"transport_url": RabbitMQ.url()},
        "database": {"connection": database("octavia")},
        "oslo_messaging": {"topic": "octavia"},
        "certificates": {"cert_manager": "noop_cert_manager"},
        "service_auth": SERVICE_USER,
        "neutron": {
            **SERVICE_USER,
            "endpoint_override": f"http://127.0.0.1:{NOVA_TO_NEUTRON}",
        },
    },
}
_NEUTRON_POLICY = {
    "get_router": f"(role:admin or project_id:%(project_id)s) and not role:{BLINKERED}",
    "get_agent": f"role:admin and not role:{BLINKERED}",
    "get_port_binding": f"role:admin and not role:{BLINKERED}",
}
#: Laid over neutron.conf, this gives a port every field that ML2/OVS has for one.
ALL_PORT_FIELDS = {
    "DEFAULT": {
        "service_plugins": "router,trunk,port_forwarding,qos",
        "dns_domain": "sandbox.test.",
    },
    "ml2": {
        "extension_drivers": "port_security,qos,dns_domain_ports,data_plane_status,"
        "port_device_profile,port_hardware_offload_type,port_hints,"
        "port_hint_ovs_tx_steering,port_numa_affinity_policy,port_trusted,"
        "uplink_status_propagation"
    },
}


def path(service):
    (name,) = (name for name in _FILES if name.startswith(service + "/"))
    return ETC / name


def write_file(file, *layers):
    parser = configparser.ConfigParser(interpolation=None, default_section="none")
    for sections in layers:
        parser.read_dict(sections)
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w") as stream:
        parser.write(stream)
    return file


def write(overrides):
    """overrides has, by service, sections to lay over those above."""
    for name, sections in _FILES.items():
        write_file(ETC / name, sections, overrides.get(name.split("/")[0], {}))
    (ETC / "neutron/policy.yaml").write_text(json.dumps(_NEUTRON_POLICY))
    (ETC / "instances").mkdir()
    FAR_SOCKET.symlink_to(MariaDB.SOCKET)
    # Nova's API looks for this file beside nova.conf, whatever nova.conf says.
    (ETC / "nova/api-paste.ini").symlink_to(_paste("nova"))
