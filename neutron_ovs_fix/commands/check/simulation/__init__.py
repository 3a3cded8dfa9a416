"""Run an agent class in memory, without root, OVS or a server. The agent never uses it.

Neutron's monitor parser, loop, bridge classes, firewall, resource cache and RPC clients
are the real ones. What lies beyond the agent's sockets is a model.
"""
