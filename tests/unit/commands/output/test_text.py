import pytest

from neutron_ovs_fix.commands.output.text import printable, spreadsheet_cell


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Zoë's 網 port", "Zoë's 網 port"),
        ("a\x1b[2J\x9b", "a\\x1b[2J\\x9b"),
        ("a\r\n\tb", "a\\r\\n\\tb"),
        ("\u202eevil\udc80", "\\u202eevil\\udc80"),
    ],
)
def test_printable(text, shown):
    assert printable(text) == shown


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1"])
def test_a_formula_becomes_text(text):
    assert spreadsheet_cell(text) == "'" + text


def test_other_cells_are_only_made_printable():
    assert spreadsheet_cell("\t=a-b") == "\\t=a-b"
