"""OpenFlow flows as text. Pure, and independent of Neutron.

parser  a line of `ovs-ofctl dump-flows`, as a Flow
claims  which port, MAC and local VLAN a flow of Neutron's is there for
"""
