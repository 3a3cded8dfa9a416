import io
import json
import types

import pytest

from neutron_ovs_fix.commands.output.report import Report
from neutron_ovs_fix.commands.output.status import Status


class Example(Report):
    def take_action(self, parsed_args):
        self.status = Status.FOUND
        return ["Name", "Number"], [["=1\n", -1]]


def output(format_name):
    app = types.SimpleNamespace(stdout=io.StringIO())
    command = Example(app, None)
    arguments = command.get_parser("example").parse_args(["-f", format_name])
    assert command.run(arguments) == 1
    return app.stdout.getvalue()


@pytest.mark.parametrize(
    ("format_name", "row"),
    [("value", "=1\\n -1\n"), ("table", "| =1\\n |"), ("csv", "\n\"'=1\\")],
)
def test_text_formats_are_made_safe(format_name, row):
    assert row in output(format_name)


def test_json_loses_nothing():
    assert json.loads(output("json")) == [{"Name": "=1\n", "Number": -1}]
