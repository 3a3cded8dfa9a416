"""neutron-ovs-fix diagnose: the audit's checks of one port, in the order of its path.

target   the port that an ID, a name, a MAC or an address stands for
checks   each check, and the first cause (pure)
command  options and output
"""
