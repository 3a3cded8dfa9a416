"""Dumps as a sosreport or a ticket has them."""

import os
import re
import shutil
import textwrap

import pytest

from neutron_ovs_fix.commands.audit.faults.survey import survey
from neutron_ovs_fix.commands.audit.read.text import dumps, lines
from neutron_ovs_fix.commands.audit.read.text.stream import read_into
from neutron_ovs_fix.commands.output.status import Failure
from tests.unit.commands.audit.hosts import (
    BR_INT,
    BR_PHYS,
    BR_TUN,
    HEALTHY,
    INTERFACES,
    LEAKING,
    SHOW,
    SPELLINGS,
    read,
    summary,
)

NAMES = (BR_INT, BR_TUN, BR_PHYS, INTERFACES)
TEXT = {name: (LEAKING / name).read_text() for name in (*NAMES, SHOW)}
EXPECTED = summary(read(*(LEAKING / name for name in NAMES)))


def ticket(prompt="root@compute1:~# ", names=NAMES):
    def command(name):
        return name.replace("_", " ")

    return "".join(f"{prompt}{command(name)}\n{TEXT[name]}" for name in names)


@pytest.fixture
def pasted(tmp_path):
    def read_text(text, encoding="utf-8"):
        (tmp_path / "ticket").write_bytes(text.encode(encoding))
        return read(tmp_path / "ticket")

    return read_text


def test_flows_and_interfaces_are_enough_to_find_every_flow():
    assert len(EXPECTED) == 4
    assert [row for row in summary(read(LEAKING)) if row[-1]] == EXPECTED


@pytest.mark.parametrize("spelling", SPELLINGS, ids=lambda path: path.stem)
def test_every_openflow_version_and_option(spelling):
    assert summary(read(spelling, *(LEAKING / name for name in NAMES[1:]))) == EXPECTED


def test_a_bridge_that_was_dumped_twice_counts_once():
    assert summary(read(SPELLINGS[0], *(LEAKING / n for n in NAMES))) == EXPECTED


@pytest.mark.parametrize(
    "prompt", ["$ sudo ", "[root@c1 ~]# ", "(openvswitch-vswitchd)[root@c1 /]# ", "+ "]
)
def test_one_ticket_with_prompts(pasted, prompt):
    snapshot = pasted(ticket(prompt, (SHOW, *NAMES)) + "[root@c1 ~]#")
    assert summary(snapshot) == EXPECTED
    assert [b.name for b in snapshot.bridges] == ["br-int", "br-tun", "br-phys"]


def prefixed(prefix):
    return lambda text: "".join(f"{prefix}{line}\n" for line in text.splitlines())


CHANGES = {
    "from ansible": lambda text: f"cmp01 | CHANGED | rc=0 >>\n{text}",
    "from parallel-ssh": lambda text: f"[1] 10:00:01 [SUCCESS] cmp01\n{text}",
    "from pdsh": prefixed("cmp01.example.org: "),
    "from Fabric": prefixed("[root@cmp01] out: "),
    "from a terminal's log": prefixed("[2024-05-06 10:00:01] "),
    "from a job's log": prefixed("2024-05-06 10:00:01.123456 | cmp01 | "),
    "from script": lambda text: (
        'Script started on 2024-05-06 10:00:01+00:00 [TERM="xterm"]\n'
        + text.replace("root@", "\x1b[?2004h\x1b]0;root@c1: ~\x07root@")
    ),
    "among other languages": lambda text: re.sub(
        r"(?m)^root@", "流表如下\nЖдём лишь\nmtu=1450\nDanke\nroot@", text
    ),
    "in a long discussion": lambda text: "Any news on this?\n" * 5000 + text,
    "below a table of the API": lambda text: (
        "+--------+--------+\n| status | ACTIVE |\n+--------+--------+\n" + text
    ),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "doubled line ends": lambda text: text.replace("\n", "\n\n"),
    "no last line end": str.rstrip,
    "quoted in a mail": lambda text: re.sub(r"(?m)^", "> ", text),
    "fenced": lambda text: f"```console\n{text}```\n",
    "no-break spaces": lambda text: re.sub(" +", "\xa0", text),
    "no prompts": lambda text: re.sub(r"(?m)^root@.*\n", "", text),
    "cookies cut off": lambda text: re.sub(r"cookie=\w+, ", "", text),
    "quoted names": lambda text: re.sub(r"(?m)^(name +: )(.*)", r'\1"\2"', text),
    "in several replies": lambda text: re.sub(
        r"(reply .*:)(\n(?:.*\n){2})", r"\1 flags=[more]\2NXST_FLOW \1\n", text
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_as_pasted(pasted, change):
    text = CHANGES[change](ticket())
    assert text != ticket()
    assert summary(pasted(text)) == EXPECTED


def in_a_terminal(text, width):
    return re.sub(rf"(.{{{width}}})(?=.)", "\\1\n", text)


def in_a_mail(text, width):
    options = {"break_long_words": False, "break_on_hyphens": False}
    return "\n".join(textwrap.fill(s, width, **options) for s in text.splitlines())


@pytest.mark.parametrize("wrap", [in_a_terminal, in_a_mail])
@pytest.mark.parametrize("width", [60, 72, 76, 79, 80, 100, 120, 132, 157])
def test_wrapped_lines_give_the_same_flows_and_rows(pasted, wrap, width):
    text = ticket(names=(SHOW, *NAMES))
    whole, wrapped = pasted(text), pasted(wrap(text, width))
    assert wrapped.damage == []
    assert (wrapped.bridges, wrapped.interfaces) == (whole.bridges, whole.interfaces)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_saved_on_windows(pasted, encoding):
    assert summary(pasted(ticket(), encoding)) == EXPECTED


@pytest.mark.parametrize("remark", ["Here is the output", "note: after it", "Flows:"])
def test_prose_is_named_and_changes_nothing(pasted, remark):
    snapshot = pasted(f"{remark}\n{ticket()}")
    assert summary(snapshot) == EXPECTED
    assert snapshot.gaps[0].endswith(f"ticket:1: {remark}")


@pytest.mark.parametrize(
    ("pattern", "replacement", "cause"),
    [
        (r"(reg5=0x\w+) actions=.*", r"\1", "no 'actions='"),
        (r"(actions=ct\(com).*", r"\1", "cut short"),
        (r"(actions=drop)\n", r"\1", "run together"),
        (r"reg5=0x\w+", "reg5=0xzz", "not a value for reg5"),
        (r"(attached-mac=).*", r"\1", "external_ids is cut short"),
        (r"(ofport +: )\d\n", r"\1many\n", "not a number"),
    ],
)
def test_a_damaged_line_is_named(pasted, pattern, replacement, cause):
    text = ticket()
    line = text.count("\n", 0, re.search(pattern, text).start()) + 1
    damage = pasted(re.sub(pattern, replacement, text, count=1)).damage
    assert f"ticket:{line}: " in damage[0]
    assert cause in damage[0]


def test_a_port_that_is_missing_from_the_list_puts_the_result_in_doubt(pasted):
    rows = [row for row in TEXT[INTERFACES].split("\n\n") if "physnet" not in row]
    text = ticket(names=(SHOW, BR_INT)) + "\n\n".join(rows)
    assert "`show` has physnet" in pasted(text).damage[0]


def test_without_the_integration_bridge_the_result_is_in_doubt(pasted):
    assert "integration bridge" in pasted(ticket(names=NAMES[1:])).damage[0]


def no_header(name):
    return TEXT[name].partition("\n")[2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "No output of `ovs-vsctl list Interface`"),
        (TEXT[BR_INT], "No output of `ovs-vsctl list Interface`"),
        (TEXT[INTERFACES], "No output of `ovs-ofctl dump-flows`"),
        (ticket() + (HEALTHY[0] / INTERFACES).read_text(), "listed twice"),
        (ticket().replace(": 65534", ": 99"), "not whole"),
        (no_header(BR_INT) + no_header(BR_TUN) + TEXT[INTERFACES], "run together"),
        ("a line of some log\n" * 200, "Not read: .*ticket:1: a line"),
        ("\x1f\0\0", "not a text dump"),
        ("x" * lines.MAX_LINE, "not a text dump"),
        (
            "# ovs-ofctl dump-flows br-int\novs-ofctl: br-int is not a bridge\n"
            + TEXT[INTERFACES],
            "Not read: .* is not a bridge",
        ),
    ],
    ids=range(10),
)
def test_refusals(pasted, text, cause):
    with pytest.raises(Failure, match=cause):
        pasted(text)


def test_too_large_a_file_is_refused_unread(tmp_path):
    file = tmp_path / "sparse"
    file.touch()
    os.truncate(file, dumps.MAX_BYTES + 1)
    with pytest.raises(Failure, match="larger than 512 MiB"):
        read(file)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_LINES"])
def test_a_stream_is_refused_once_it_is_too_large(monkeypatch, limit):
    monkeypatch.setattr(dumps, limit, 100)
    with (LEAKING / BR_INT).open("rb") as stream, pytest.raises(
        Failure, match="larger"
    ):
        read_into(dumps.Dumps(), "a pipe", stream)


def test_a_sosreport(tmp_path):
    folder = shutil.copytree(LEAKING, tmp_path / "sos_commands" / "openvswitch")
    (folder / BR_INT).write_text("ovs-ofctl: br-int: failed to connect to socket\n")
    shutil.copy(SPELLINGS[1], folder / "ovs-ofctl_-O_OpenFlow13_dump-flows_br-int")
    (folder / "ovs-vsctl_-t_5_list_bridge_br-int").write_text("a second copy")
    assert summary(read(tmp_path)) == summary(read(LEAKING))


def test_another_folder_or_no_file(tmp_path):
    with pytest.raises(Failure, match="as a sosreport does"):
        read(tmp_path)
    with pytest.raises(Failure, match="absent: No such file"):
        read(tmp_path / "absent")


def test_no_damaged_line_makes_a_live_port_a_finding(pasted):
    host = HEALTHY[0]
    flows, rows = ((host / name).read_text() for name in (BR_INT, INTERFACES))
    whole = (flows + rows).splitlines()
    matters = re.compile(r"priority=(100|95|90|65),|^(name|ofport|external_ids) ")
    numbers = [n for n, line in enumerate(whole) if matters.search(line)]
    assert len(numbers) > 100
    for number in numbers[::2]:
        line = whole[number]
        cut = line[: len(line) * 2 // 3]
        snapshot = pasted("\n".join([*whole[:number], cut, *whole[number + 1 :]]))
        assert not survey(snapshot), cut


def test_a_damaged_tag_in_show_makes_no_port_a_finding(pasted):
    flows, rows, show = (
        (HEALTHY[0] / n).read_text() for n in (BR_INT, INTERFACES, SHOW)
    )
    snapshot = pasted(flows + rows + show.replace("tag: 1\n", "tag:\n"))
    assert snapshot.damage
    assert not survey(snapshot)
    prose = "type: internal\ntag: is 1 right?\nerror: see above\n"
    snapshot = pasted(flows + rows + show.replace("type: internal\n", prose))
    alone = pasted(flows + show.replace("type: internal\n", prose))
    assert not (snapshot.damage or survey(snapshot) or survey(alone).leftovers)


def test_files_of_two_hosts_are_told_apart():
    with pytest.raises(Failure, match="seem to be of two hosts"):
        read(LEAKING / BR_INT, HEALTHY[0] / INTERFACES)


def test_show_and_its_numbers_do_without_the_list_of_interfaces(pasted):
    numbered = "".join(
        f" {'LOCAL' if row.name == 'br-int' else row.ofport}({row.name}):"
        " addr:02:00:00:00:00:01\n"
        for row in read(LEAKING).interfaces
        if row.place.bridge == "br-int" and row.ofport > 0
    )
    text = ticket(names=(SHOW, *NAMES[:3]))
    snapshot = pasted(f"{text}$ ovs-ofctl show br-int\n{numbered}")
    assert sum(row[-1] for row in summary(snapshot)) == sum(r[-1] for r in EXPECTED)
    assert any("Add `ovs-ofctl show`" in gap for gap in survey(pasted(text)).gaps)
