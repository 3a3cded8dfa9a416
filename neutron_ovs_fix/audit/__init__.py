"""neutron-ovs-fix audit. It changes nothing, and imports nothing from Neutron.

live, saved  gather a Snapshot, from the host or from files
dumps        split saved text into flows and OVSDB rows
snapshot     what one look at a switch shows
judge        what in a Snapshot belongs to no live port (pure)
findings     those leftovers by the port that left them, with the cure (pure)
command      options and output
"""
