"""neutron-ovs-fix preview"""
