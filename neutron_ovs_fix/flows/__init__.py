"""OpenFlow, as text and as messages. Imports nothing from Neutron.

parser     a line of `ovs-ofctl dump-flows`, as a Flow
claims     which port, MAC and local VLAN a flow of Neutron's is there for
conntrack  the messages that flush connections
"""
