"""The manual's table of log lines is true to the source."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[4]
NODES = [
    node
    for path in (ROOT / "neutron_ovs_fix").rglob("*.py")
    if "commands" not in path.relative_to(ROOT).parts and path.name != "cli.py"
    for node in ast.walk(ast.parse(path.read_text()))
]
LEVELS = {"warning": "WARNING", "error": "ERROR", "exception": "ERROR"}


def listed():
    """Each level and pattern. An ellipsis stands for any text."""
    page = (ROOT / "docs/agent-reference.md").read_text()
    rows = re.findall(r"^\| (INFO|WARNING|ERROR) \| ([^|]+)", page, re.M)
    assert rows
    return [
        (level, re.escape(line).replace("…", ".+"))
        for level, cell in rows
        for line in re.findall("`([^`]+)`", cell)
    ]


def text_of(node):
    if isinstance(node, ast.JoinedStr):
        return "".join(text_of(part) or "%s" for part in node.values)
    return str(node.value) if isinstance(node, ast.Constant) else ""


def test_each_listed_line_is_in_the_source():
    texts = [text_of(node) for node in NODES]
    assert [p for _, p in listed() if not any(re.match(p, t) for t in texts)] == []


def test_each_warning_and_error_is_listed():
    logged = [
        (LEVELS[node.func.attr], node.args[0].value)
        for node in NODES
        if isinstance(node, ast.Call)
        and getattr(node.func, "attr", None) in LEVELS
        and getattr(node.func.value, "id", None) == "LOG"
    ]
    lines = listed()
    assert logged
    assert [
        text
        for level, text in logged
        if not any(level == at and re.match(pattern, text) for at, pattern in lines)
    ] == []
