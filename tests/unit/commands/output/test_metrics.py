import pytest
from prometheus_client.parser import text_string_to_metric_families

from neutron_ovs_fix.commands.output import metrics
from neutron_ovs_fix.commands.output.status import Failure


def test_a_label_stays_one_label(tmp_path):
    path = tmp_path / "m.prom"
    path.write_text("stale 1\n")
    metrics.write(
        str(path),
        [
            metrics.Gauge("plain", "Help.", {(): 0}),
            metrics.Gauge("split", "Help.", {('a"} 9\r\x1b',): 2}, ["project"]),
        ],
    )
    families = text_string_to_metric_families(path.read_text())
    assert [sample[:3] for family in families for sample in family.samples] == [
        ("neutron_ovs_fix_plain", {}, 0),
        ("neutron_ovs_fix_split", {"project": 'a"} 9\\r\\x1b'}, 2),
    ]
    assert list(tmp_path.iterdir()) == [path]


def test_an_error_names_the_file(tmp_path):
    with pytest.raises(Failure, match=r"Cannot write metrics to .*/no/m: No such"):
        metrics.write(str(tmp_path / "no/m"), [])
