"""neutron-ovs-fix audit. It needs no Neutron, and only fix/ changes a host."""
