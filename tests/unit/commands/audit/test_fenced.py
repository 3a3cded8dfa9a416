"""On Neutron 20 and older, our agent fences a row with no tag and trunks=[4095]."""

import re
import shutil

import pytest

from neutron_ovs_fix.commands.audit.faults.survey import survey
from neutron_ovs_fix.commands.audit.fix.rows import Rows
from tests.unit.commands.audit.hosts import (
    HEALTHY,
    PORTS,
    SHOW,
    audited,
    filtered_guest,
    read,
)
from tests.unit.commands.diagnose.test_command import diagnose

GUEST = filtered_guest(read(HEALTHY[0]))


def fenced(parent, tag, without=None, trunks="[4095]"):
    """A healthy host on which one row has these columns, and its VLAN is held."""
    folder = parent / tag / "host"
    shutil.copytree(HEALTHY[0], folder)
    rows = (folder / PORTS).read_text().split("\n\n")
    (index,) = (n for n, row in enumerate(rows) if GUEST.name in row)
    row = re.sub(r"(?m)^(tag +: ).*", rf"\g<1>{tag}", rows[index])
    row = re.sub(r"(?m)^(trunks +: ).*", rf"\g<1>{trunks}", row)
    rows[index] = row.replace(' tag="', ' ovs_fix_vlan="')
    (folder / PORTS).write_text("\n\n".join(rows))
    lines = f"tag: {tag}\n".replace("tag: []\n", "") + f"trunks: {trunks}"
    pattern = rf'(Port "?{GUEST.name}"?\s+)tag: \d+'
    shown, count = re.subn(pattern, rf"\g<1>{lines}", (folder / SHOW).read_text())
    assert count == 1
    (folder / SHOW).write_text(shown)
    if without:
        (folder / without).unlink()
    return folder


@pytest.mark.parametrize("without", [None, PORTS, SHOW])
def test_the_audit_sees_the_same_as_with_the_dead_tag(tmp_path, without):
    tagged, untagged = (read(fenced(tmp_path, t, without)) for t in ("4095", "[]"))
    assert untagged.interfaces == tagged.interfaces
    assert [finding.kinds for finding in audited(untagged)] == [["dead_vlan"]]


def test_diagnose_says_the_same_as_with_the_dead_tag(tmp_path):
    status, rows, _ = diagnose(GUEST.name, fenced(tmp_path, "[]"))
    assert (status, rows) == diagnose(GUEST.name, fenced(tmp_path, "4095"))[:2]
    assert "dead VLAN" in rows[-1]["Detail"]


@pytest.mark.parametrize("without", [PORTS, SHOW])
def test_a_trunk_that_carries_another_vlan_too_is_no_fence(tmp_path, without):
    host = read(fenced(tmp_path, "[]", without, trunks="[1, 4095]"))
    assert "wrong_tag" in {problem.kind for problem in survey(host).problems}


@pytest.mark.parametrize("tag", [4095, ["set", []]], ids=str)
def test_a_fenced_row_is_removed_only_while_its_fence_stands(tag):
    row, port = ["uuid", GUEST.uuid], ["uuid", "port"]
    ids = {"external_ids": ["map", [["iface-id", GUEST.port_id]]]}
    columns = {"tag": tag, "trunks": 4095, **ids}
    tables = {
        "Interface": [{"_uuid": row, **ids}],
        "Port": [{"_uuid": port, "interfaces": row, **columns}],
        "Bridge": [{"_uuid": ["uuid", "bridge"], "name": "br-int", "ports": port}],
    }
    closed = GUEST._replace(place=GUEST.place._replace(tag=4095))
    operations = Rows(tables).of_interface(closed).operations
    (wait,) = (each for each in operations if each["table"] == "Port")
    assert wait["rows"] == [{"tag": tag, **ids} if tag == 4095 else columns]
