"""neutron-ovs-fix diagnose: the audit's checks of one port, along its path."""
