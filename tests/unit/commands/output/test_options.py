import pytest

from neutron_ovs_fix.cmd import cli


@pytest.mark.parametrize(
    "arguments",
    [
        ["audit", "--fi"],
        ["leaked-ports", "--del"],
        ["leaked-ports", "--det"],
        ["leaked-ports", "--include"],
        ["restore-ports", "--app"],
    ],
    ids=" ".join,
)
def test_no_option_that_changes_something_can_be_abbreviated(arguments, capsys):
    app = cli.App()
    command, name, options = app.command_manager.find_command(arguments)
    with pytest.raises(SystemExit, match="2"):
        command(app, None).get_parser(name).parse_args(options)
    assert f"unrecognized arguments: {arguments[1]}" in capsys.readouterr().err
