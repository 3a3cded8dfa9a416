"""OpenFlow, as text. Imports nothing from Neutron.

parser     a line of `ovs-ofctl dump-flows`, as a Flow
claims     which port, MAC and local VLAN a flow of Neutron's is there for
"""
