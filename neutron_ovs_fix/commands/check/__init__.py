"""neutron-ovs-fix check: try what the installed Neutron's agent gets wrong."""
