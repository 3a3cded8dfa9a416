---
# Copy to /etc/openstack_deploy/. For source installs.

# A checkout of this project on the host that builds Neutron's wheels.
neutron_user_pip_packages:
  - "git+file:///opt/neutron-ovs-fix#egg=neutron-ovs-fix"

# The arguments are os_neutron's own. Compare them with
# "systemctl cat neutron-openvswitch-agent".
neutron_openvswitch_agent_init_overrides:
  Service:
    ExecStart: >-
      {{ neutron_bin }}/neutron-openvswitch-agent-fix
      --config-file {{ neutron_conf_dir }}/neutron.conf
      --config-file {{ neutron_conf_dir }}/plugins/ml2/ml2_conf.ini
      --config-file {{ neutron_conf_dir }}/plugins/ml2/openvswitch_agent.ini
