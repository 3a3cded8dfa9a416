"""Make docs/patches.md from the table of patches. Run it in the top folder."""

import textwrap
from pathlib import Path

from neutron_ovs_fix.agent.neutron.patch_table import TABLE

HEAD = """# What the agent replaces in Neutron

This page is made from `neutron_ovs_fix/agent/neutron/patch_table.py`. The agent applies
that table, and checks it at its start. If Neutron lacks a name, or a method has other
parameters, the agent says so and exits before it changes a port. A name that ends in
`?` is one that some releases lack.

## Replaced attributes

| Of | Attribute | Ours | Why |
|---|---|---|---|
"""


def page():
    text = HEAD
    for label, row in TABLE.items():
        for name, (ours, why) in row.replaced.items():
            by = ", ".join(f"`{each}`" for each in ours.split())
            text += f"| {_title(label)} | `{name}` | {by} | {why}. |\n"
    for heading, names_in in (
        ("Methods that our subclasses override", lambda row: row.overridden),
        ("Other names that we use", lambda row: [*row.called, *row.used.split()]),
    ):
        text += f"\n## {heading}\n\n"
        for label, row in TABLE.items():
            if names := ", ".join(f"`{name}`" for name in sorted(names_in(row))):
                line = f"- {_title(label)}: {names}."
                text += textwrap.fill(line, 100, subsequent_indent="  ") + "\n"
    return text


def _title(label):
    path = TABLE[label].path
    if path == "extension":
        return f"The `{label}` extension"
    return f"`{path.rpartition(':')[2].rpartition('openvswitch.agent.')[2]}`"


if __name__ == "__main__":
    Path("docs/patches.md").write_text(page())
