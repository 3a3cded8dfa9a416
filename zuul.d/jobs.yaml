- nodeset:
    name: neutron-ovs-fix-bookworm
    nodes:
      - name: primary
        label: debian-bookworm

- job:
    name: neutron-ovs-fix-tox
    abstract: true
    description: Run the tox environments named in ``tox_envlist``.
    nodeset: neutron-ovs-fix-bookworm
    timeout: 3600
    run: playbooks/tox.yaml
    post-run: playbooks/logs.yaml

- job:
    name: neutron-ovs-fix-lint
    parent: neutron-ovs-fix-tox
    description: Style, types, shell scripts and these files.
    vars:
      tox_envlist: lint,types

- job:
    name: neutron-ovs-fix-unit
    parent: neutron-ovs-fix-tox
    description: Unit and replay tests on the oldest release, Debian 12's and the newest.
    vars:
      tox_envlist: unit-n14,unit-n21,unit-n29,unit-debian12

- job:
    name: neutron-ovs-fix-unit-other-releases
    parent: neutron-ovs-fix-tox
    description: Unit and replay tests on the releases between.
    vars:
      tox_envlist: unit-n17,unit-n20,unit-n22,unit-n23,unit-n24,unit-n25,unit-n26,unit-n27,unit-n28

- job:
    name: neutron-ovs-fix-convergence
    parent: neutron-ovs-fix-tox
    description: Fail every call of the agent once, in the simulation.
    vars:
      tox_envlist: convergence-n21,convergence-n29

- job:
    name: neutron-ovs-fix-rulesets
    parent: neutron-ovs-fix-tox
    description: Random rule sets on real OVS, for the agent, trace and audit.
    vars:
      tox_envlist: rulesets-n29,tracing-n29

- job:
    name: neutron-ovs-fix-extensions
    parent: neutron-ovs-fix-tox
    description: log, local_ip, dhcp and networking-sfc, on stock and on our agent.
    vars:
      tox_envlist: extensions-n29

- job:
    name: neutron-ovs-fix-install
    parent: neutron-ovs-fix-tox
    description: Install from a wheel and from git with pip, and wire a port.
    vars:
      tox_envlist: install-n29

- job:
    name: neutron-ovs-fix-leaks
    parent: neutron-ovs-fix-tox
    description: leaked-ports against real Nova, Neutron and Keystone.
    vars:
      tox_envlist: leaks

- job:
    name: neutron-ovs-fix-leaks-long
    parent: neutron-ovs-fix-tox
    description: restore-ports and every kind of orphan, on the real services.
    vars:
      tox_envlist: leaks-long

- job:
    name: neutron-ovs-fix-audit
    parent: neutron-ovs-fix-tox
    description: audit, its --fix and diagnose, on healthy and on broken real switches.
    timeout: 10800
    vars:
      tox_envlist: audit-n29,audit-n29-stock1,audit-n29-stock2

- job:
    name: neutron-ovs-fix-churn
    parent: neutron-ovs-fix-tox
    description: A long seeded run of random port events and outages on real OVS.
    timeout: 10800
    vars:
      tox_envlist: churn-n21,churn-n29

- job:
    name: neutron-ovs-fix-scenarios
    parent: neutron-ovs-fix-tox
    description: Every scenario on stock and on our agent, judged by packets.
    timeout: 10800
    vars:
      tox_envlist: scenarios-n24,scenarios-n26,scenarios-n29

- job:
    name: neutron-ovs-fix-routers
    parent: neutron-ovs-fix-tox
    description: Real L3 and DHCP agents, through restarts and a failover.
    vars:
      tox_envlist: routers-n29

- job:
    name: neutron-ovs-fix-kernel
    parent: neutron-ovs-fix-tox
    description: Scenarios, a flush and a short churn on the kernel datapath, in QEMU.
    timeout: 10800
    vars:
      tox_envlist: kernel-n29

- job:
    name: neutron-ovs-fix-hypervisor
    parent: neutron-ovs-fix-tox
    description: A server's life under real Nova and libvirt, on ours and on stock.
    timeout: 10800
    vars:
      tox_envlist: hypervisor-n29

- job:
    name: neutron-ovs-fix-hypervisor-n27
    parent: neutron-ovs-fix-hypervisor
    description: Live migration where stock reports the target up before it has a tap.
    vars:
      tox_envlist: hypervisor-n27-userspace

- job:
    name: neutron-ovs-fix-upstream
    parent: neutron-ovs-fix-tox
    description: Neutron's own functional tests and its fullstack restart test, on our classes.
    vars:
      tox_envlist: upstream-n29

- job:
    name: neutron-ovs-fix-master
    parent: neutron-ovs-fix-tox
    description: Early warning that Neutron has changed something that we rely on.
    required-projects:
      - openstack/neutron
    vars:
      tox_envlist: unit-nmaster,functional-nmaster
      tox_environment:
        NEUTRON_SOURCE: "{{ ansible_user_dir }}/src/opendev.org/openstack/neutron"

- job:
    name: neutron-ovs-fix-debian
    description: Build the .deb and swap Debian 12's own agent for ours, and back.
    nodeset: neutron-ovs-fix-bookworm
    timeout: 3600
    run: playbooks/debian.yaml
    post-run: playbooks/logs.yaml

- job:
    name: neutron-ovs-fix-debian11
    parent: neutron-ovs-fix-debian
    description: The same on Debian 11, with Neutron 17 and Open vSwitch 2.15.
    vars:
      test_debian_options: "11"

- job:
    name: neutron-ovs-fix-debian13
    parent: neutron-ovs-fix-debian
    description: The same on Debian 13, with Neutron 26 and Open vSwitch 3.5.
    vars:
      test_debian_options: "13"

- job:
    name: neutron-ovs-fix-systemd
    parent: neutron-ovs-fix-debian
    description: The swap with Debian's real unit, and the timers, in QEMU.
    timeout: 7200
    vars:
      test_debian_options: --systemd

- job:
    name: neutron-ovs-fix-tempest
    parent: neutron-tempest-plugin-openvswitch
    description: Neutron's own Tempest scenarios, with our agent as q-agt.
    vars:
      devstack_plugins:
        # DevStack finds Zuul's checkout by the plugin's name, and fetches nothing.
        neutron-ovs-fix: "https://{{ zuul.project.canonical_name }}"
