"""neutron-ovs-fix fleet"""
