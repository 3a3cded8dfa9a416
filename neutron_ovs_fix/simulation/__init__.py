"""Run an agent class in memory, without root, OVS or a server. The agent never uses it.

Neutron's monitor parser, rpc_loop, ovs_lib and openvswitch firewall are the real ones.
OVSDB, the flow table and the server are models.
"""
