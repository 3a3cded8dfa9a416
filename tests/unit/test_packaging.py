"""The files for installers that the tests cannot run, as far as they can be checked."""

import configparser
import re
import subprocess
import sys
from pathlib import Path

import jinja2
import pytest
import yaml

from neutron_ovs_fix.commands.audit.command import Audit
from tests.unit.commands.audit.hosts import LEAKING

TOP = Path(__file__).parents[2]
PACKAGING = TOP / "packaging"
SCRIPT = "neutron-openvswitch-agent-fix"

# What stack.sh provides to a plugin, and the order in which it calls one.
STACK = """
function is_service_enabled { [[ " $* " == *" $SERVICE "* ]]; }
function setup_develop { echo "install $1"; }
function die { echo "$2"; exit 1; }
NEUTRON_BIN_DIR=/venv/bin
source "$0" stack pre-install
source "$0" stack install
AGENT_BINARY=stock
source "$0" stack post-config
echo "run $AGENT_BINARY"
"""


def test_every_package_has_the_projects_version():
    setup = configparser.ConfigParser()
    setup.read(TOP / "setup.cfg")
    version = setup["metadata"]["version"]
    changelog = (PACKAGING / "debian/changelog").read_text()
    spec = (PACKAGING / "rdo/neutron-ovs-fix.spec").read_text()
    assert changelog.startswith(f"neutron-ovs-fix ({version})")
    assert re.findall(r"^Version: +(\S+)", spec, re.M) == [version]


def test_kollas_override_fills_the_agents_footer_only():
    dockerfile = (
        "{% block neutron_base_footer %}{% endblock %}|"
        "{% block neutron_openvswitch_agent_footer %}{% endblock %}"
    )
    override = jinja2.Template((PACKAGING / "kolla/template-overrides.j2").read_text())
    rendered = override.render(parent_template=jinja2.Template(dockerfile))
    base, _, agent = rendered.partition("|")
    assert not base
    assert f"ln -sf {SCRIPT} neutron-openvswitch-agent\n" in agent


def test_openstack_ansibles_override_is_one_command_line():
    path = PACKAGING / "openstack-ansible/user_neutron_ovs_fix.yml"
    unit = yaml.safe_load(path.read_text())["neutron_openvswitch_agent_init_overrides"]
    command = jinja2.Template(
        unit["Service"]["ExecStart"], undefined=jinja2.StrictUndefined
    ).render(neutron_bin="/venv/bin", neutron_conf_dir="/etc/neutron")
    assert re.fullmatch(rf"/venv/bin/{SCRIPT}( --config-file /\S+){{3}}", command)


@pytest.mark.parametrize(
    ("service", "agent", "expected"),
    [
        ("q-agt", "openvswitch", [f"install {TOP}", f"run /venv/bin/{SCRIPT}"]),
        ("q-agt", "ovn", ["neutron-ovs-fix needs Q_AGENT=openvswitch, not ovn"]),
        ("n-cpu", "ovn", ["run stock"]),
    ],
)
def test_the_devstack_plugin(service, agent, expected):
    stack = subprocess.run(
        ["bash", "-c", STACK, TOP / "devstack/plugin.sh"],
        env={"PATH": "/usr/bin:/bin", "SERVICE": service, "Q_AGENT": agent},
        capture_output=True,
        text=True,
    )
    assert stack.stdout.splitlines() == expected


AUDIT = PACKAGING / "audit"


def test_the_alert_rules_fire_when_they_should():
    cases = Path(__file__).with_name("commands") / "audit/alerts.yaml"
    subprocess.run(["promtool", "test", "rules", cases], check=True)


def test_the_alert_rules_use_only_metrics_that_the_audit_writes(tmp_path):
    path = tmp_path / "audit.prom"
    command = [sys.executable, "-m", "neutron_ovs_fix.cmd.cli", "audit", "--no-cloud"]
    subprocess.run([*command, LEAKING, f"--metrics-file={path}"], check=False)
    rules = (AUDIT / "alerts.yaml").read_text()
    used = re.findall(r'neutron_ovs_fix_\w+(?:\{\w+="\w+"\})?', rules)
    assert len(used) > 3
    assert set(used) <= {line.split()[0] for line in path.read_text().splitlines()}


@pytest.mark.parametrize("name", ["neutron-ovs-fix-audit.service", "kolla.conf"])
def test_the_timer_s_command_line_is_one_that_the_audit_takes(name):
    unit = (AUDIT / name).read_text().replace("\\\n", " ")
    words = re.search(r"(?m)^ExecStart=(.+)", unit)[1].split()
    parser = Audit(None, None).get_parser("audit")
    arguments = parser.parse_args(words[words.index("audit") + 1 :])
    assert arguments.metrics_file.endswith(".prom")
    assert arguments.config
    assert not (arguments.fix or arguments.dumps)
