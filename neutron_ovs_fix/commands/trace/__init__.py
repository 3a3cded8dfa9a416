"""neutron-ovs-fix trace: one packet through the real switch, beside the API's rules."""
