import dataclasses
import itertools
from datetime import datetime, timedelta, timezone

import pytest

from neutron_ovs_fix.commands.leaked_ports.classifier import (
    SUBPORT,
    Consent,
    Context,
    Suspect,
    Verdict,
    classify,
)
from tests.unit.commands.leaked_ports.recorded import ANSWERS, BOOTED, port, server

HOUR = timedelta(hours=1)
#: Exactly an hour after the deletion.
NOON = datetime(2026, 1, 1, 12, tzinfo=timezone.utc)
ATTACHED = "attached port"
LIVE = "active server"

USERS_MARKS = [
    ({"name": "vip"}, "a name"),
    ({"tags": ["keep"]}, "tags"),
    ({"description": "x"}, "a description"),
    ({"allowed_address_pairs": [{"ip_address": "192.0.2.1"}]}, "address pairs"),
    ({"extra_dhcp_opts": [{"opt_name": "mtu"}]}, "DHCP options"),
    ({"qos_policy_id": "x"}, "QoS"),
    ({"trunk_details": {"trunk_id": "x"}}, "a trunk"),
    ({"admin_state_up": False}, "admin state"),
    ({"project_id": "another"}, "not in the server's project"),
    ({"created_at": "2026-01-01T12:00:01Z"}, "long after"),
]
SIGNS_OF_USE = [
    ({"binding:host_id": "compute-1"}, "bound"),
    ({"status": "ACTIVE"}, "ACTIVE"),
    ({"revision_number": 2}, "changed"),
]


def judge(port, server, attachments=(), has_twin=False, **changes):
    context = dataclasses.replace(Context(NOON, HOUR, True, False), **changes)
    return classify(Suspect(port, server, attachments, has_twin), context)


def outcome(*arguments, **options):
    finding = judge(*arguments, **options)
    return finding and (finding.verdict, finding.consent)


def review(consent):
    return Verdict.REVIEW, consent


@pytest.mark.parametrize("name", ["leaked port", "leaked port, to a member"])
def test_the_leak(name):
    finding = judge(port(name), server())
    assert (finding.verdict, finding.consent) == (Verdict.LEAKED, Consent.DELETE)
    assert "DELETED since 2026-01-01 11:00:00 UTC" in finding.evidence


@pytest.mark.parametrize(
    ("change", "words"),
    [
        *USERS_MARKS,
        *SIGNS_OF_USE,
        ({"dns_name": "db"}, "DNS name"),
        ({"binding:vnic_type": "direct"}, "VNIC type"),
    ],
)
def test_any_other_shape_must_be_named(change, words):
    finding = judge(port(**change), server())
    assert (finding.verdict, finding.consent) == review(Consent.PORT_ID)
    assert words in finding.evidence


@pytest.mark.parametrize("name", ["leaked port", ATTACHED])
def test_what_hangs_on_a_port(name):
    assert outcome(port(name), server(), ("a floating IP",)) == review(Consent.PORT_ID)
    assert outcome(port(name), server(), (SUBPORT,)) == review(Consent.NEVER)


def test_the_reports_port():
    reported = port(ATTACHED, device_owner="compute:az2", status="ACTIVE", dns_name="a")
    assert outcome(reported, server()) == review(Consent.COMPUTE_PORTS)


@pytest.mark.parametrize(
    "change",
    [
        *(change for change, _ in USERS_MARKS),
        {"created_at": "2026-01-01T09:59:59Z"},
        {"created_at": BOOTED},
    ],
)
def test_a_compute_port_that_may_be_a_users_must_be_named(change):
    assert outcome(port(ATTACHED, **change), server()) == review(Consent.PORT_ID)


@pytest.mark.parametrize(
    "change",
    [
        {"device_id": ""},
        {"device_id": "reserved"},
        {"device_id": ANSWERS["leaked port"]["device_id"] + "/../x"},
        {"device_owner": "network:dhcp"},
        {"device_owner": "baremetal:none"},
    ],
)
def test_ports_that_are_not_novas(change):
    assert judge(port(**change), server()) is None


class TestAge:
    RECENT = (Verdict.RECENT, Consent.NEVER)

    @pytest.mark.parametrize("name", ["leaked port", ATTACHED])
    def test_of_the_deletion(self, name):
        early = NOON - timedelta(seconds=1)
        assert outcome(port(name), server(), now=early) == self.RECENT

    def test_of_the_port(self):
        late = "2026-01-01T11:00:01Z"
        assert outcome(port(created_at=late, updated_at=late), server()) == self.RECENT
        assert outcome(port(updated_at=late), None) == self.RECENT

    def test_updated_counts_only_without_terminated_at(self):
        drifted = {"updated": "2026-01-01T11:59:00Z"}
        assert judge(port(), server(**drifted)).verdict is Verdict.LEAKED
        drifted["OS-SRV-USG:terminated_at"] = None
        assert outcome(port(), server(**drifted)) == self.RECENT

    @pytest.mark.parametrize(
        "change", [{"created_at": None, "updated_at": None}, {"revision_number": None}]
    )
    def test_unknown(self, change):
        assert outcome(port(**change), server()) == review(Consent.NEVER)


class TestLiveServer:
    STATUSES = ("ACTIVE", "SHUTOFF", "ERROR", "SHELVED_OFFLOADED", "SOFT_DELETED")

    @pytest.mark.parametrize("status", [*STATUSES, "BUILD", "UNKNOWN", "A NEW ONE"])
    def test_its_port_is_no_finding(self, status):
        # Nova sets terminated_at on a soft delete too.
        ended = {"OS-SRV-USG:terminated_at": BOOTED}
        assert judge(port(ATTACHED), server(LIVE, status=status, **ended)) is None

    @pytest.mark.parametrize(
        "change", [{"status": "BUILD"}, {"OS-EXT-STS:task_state": "unshelving"}]
    )
    def test_nova_may_be_adding_the_port(self, change):
        assert judge(port(), server(LIVE, **change), has_twin=True) is None

    def test_a_duplicate(self):
        assert outcome(port(), server(LIVE), has_twin=True) == review(Consent.PORT_ID)

    @pytest.mark.parametrize(
        "mac", ["FA:16:3E:E5:D1:31", "fa-16-3e-e5-d1-31", "fa16.3ee5.d131"]
    )
    def test_the_servers_mac_in_any_spelling(self, mac):
        found = outcome(port(mac_address=mac), server(LIVE), has_twin=True)
        assert found == review(Consent.NEVER)

    def test_a_duplicate_that_may_be_in_use(self):
        cases = [
            (port(), server(LIVE), False),
            (port(), server(LIVE, addresses={}), True),
            *((port(**change), server(LIVE), True) for change, _ in SIGNS_OF_USE),
        ]
        for suspect, owner, twin in cases:
            assert outcome(suspect, owner, has_twin=twin) == review(Consent.NEVER)

    @pytest.mark.parametrize("name", ["leaked port", ATTACHED])
    def test_in_a_down_cell(self, name):
        assert outcome(port(name), server("server in a down cell")) == review(
            Consent.NEVER
        )


@pytest.mark.parametrize(
    ("suspect", "context", "consent"),
    [
        (port(), {}, Consent.PORT_ID),
        (port(ATTACHED), {}, Consent.PORT_ID),
        (port(ATTACHED, status="ACTIVE"), {}, Consent.NEVER),
        (port(), {"cell_down": True}, Consent.NEVER),
        (port(), {"admin": False}, Consent.PORT_ID),
        (port(revision_number=3), {"admin": False}, Consent.NEVER),
        (port(device_owner="compute:nova"), {"admin": False}, Consent.NEVER),
    ],
)
def test_no_record_of_the_server(suspect, context, consent):
    assert outcome(suspect, None, **context) == review(consent)


def test_nothing_but_deleted_is_proof():
    changes = [{}, *(change for change, _ in USERS_MARKS + SIGNS_OF_USE)]
    ports = [port(n, **c) for n in ("leaked port", ATTACHED) for c in changes]
    servers = [None, *(server(LIVE, status=s) for s in TestLiveServer.STATUSES)]
    flags = [(False, True)] * 3
    findings = [
        judge(suspect, owner, has_twin=twin, admin=admin, cell_down=down)
        for suspect, owner, twin, admin, down in itertools.product(
            ports, servers, *flags
        )
    ]
    consents = {finding.consent for finding in findings if finding}
    assert consents == {Consent.PORT_ID, Consent.NEVER}
