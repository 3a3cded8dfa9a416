"""OpenFlow, as text. Imports nothing from Neutron.

parser     a line of `ovs-ofctl dump-flows`, as a Flow
claims     which port, MAC and local VLAN a flow of Neutron's is there for

The agent's flow table:

match      a flow's match in one canonical form, however it was spelt
commands   what can be asked of a bridge: to add a flow, or to delete some
messages   os-ken's flow messages, as such commands
table      the desired flows with their owners, and how the installed ones differ
drift      compares a bridge's dump with its table
"""
