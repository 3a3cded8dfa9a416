"""Texts that tempt a reader into more than linear time, by their length."""

FLOW = " cookie=0x1, table=0, priority=1"
UUID = "00000000-0000-4000-8000-000000000000"


def repeated(start, part, end="!"):
    return lambda count: f"{start}{part * count}{end}\n"


SHAPES = {
    "options": repeated("ovs-ofctl dump-flows", " -t"),
    "commands": repeated("", "ovs-ofctl dump-flows "),
    "columns option": repeated("ovs-vsctl --bare ", "--columns=a"),
    "titles": repeated("", "\x1b]"),
    "colours": repeated("", "\x1b[1;"),
    "quotation": repeated("", "> "),
    "prompts": repeated("", "[("),
    "word": repeated("", "a"),
    "words": repeated("", "name "),
    "commas": repeated("name,", "name,"),
    "spaces": repeated("name", " "),
    "spaces in a cell": repeated("name   :", " ", "a !"),
    "markup": repeated("", "{code"),
    "fields": repeated(FLOW, ",a=1", " actions=drop"),
    "statistics": repeated(FLOW, ",duration=1.1", " actions=drop"),
    "quotes in a match": repeated(f"{FLOW},in_port=", '"\\', " actions=drop"),
    "quotes in actions": repeated(f"{FLOW} actions=", 'output:"\\'),
    "brackets in actions": repeated(f"{FLOW} actions=", "ct("),
    "loads": repeated(f"{FLOW} actions=\n", "load:"),
    "bare flow": repeated("a", "=a,"),
    "flows within": repeated("see ", "cookie=0x1, table="),
    "wrapped match": repeated(f"{FLOW}\n", ",a=1\n"),
    "wrapped actions": repeated(f"{FLOW} actions=\n", "resubmit(,1),resubmit(,2),\n"),
    "map": repeated("ofport : 1\nexternal_ids : {", "a=b, "),
    "quotes in a map": repeated("ofport : 1\nexternal_ids : {", '"\\'),
    "wrapped map": repeated("ofport : 1\nexternal_ids : {\n", "a=b,\n"),
    "rows": lambda count: "".join(f"name : a{n}\nofport : {n}\n" for n in range(count)),
    "json": repeated('{"data":[', "["),
    "json lines": repeated("", "{\n"),
    "html": repeated("<table><tr>", '<td><a name="'),
    "csv": repeated("_uuid,name,ofport\n", f'{UUID},"\n'),
    "headings": repeated("", "_uuid name ofport\n"),
    "rules": repeated("_uuid name\n", "----- ----\n"),
    "wide table": lambda n: f"{'name type ' * n}\n{'---- ---- ' * n}\n" + "a\n" * n,
    "bare rows": repeated(
        "ovs-vsctl --bare --columns=name,ofport list x\n", "a\n1\n\n"
    ),
    "bare columns": lambda n: f"ovs-vsctl --bare --columns=a{',a' * n} x\n" + "a\n" * n,
    "tree": repeated("Bridge a\n", "Port a\nInterface a\n"),
    "numbered": repeated("", "1(a): addr:\n"),
    "replies": repeated("", "NXST_FLOW reply\n"),
    "hosts": lambda count: "".join(f"h{n % 5000}: _uuid\n" for n in range(count)),
}
