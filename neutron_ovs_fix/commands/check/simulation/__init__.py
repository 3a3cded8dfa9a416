"""Run an agent class in memory, without root, OVS or a server. The agent never uses it.

Neutron's monitor parser, loop, bridge classes, firewall, resource cache and RPC clients
are the real ones. What lies beyond the agent's sockets is a model.

host        starts the agent, steps its loop, and lets things happen to it
verdict     what is wrong with a host: dark ports, open rows, leftovers
patches     cuts Neutron off from the machine, and connects it to the models
ovsdb       the database of Open vSwitch, with its `rows` and its `ovsdb_api`
openflow    one bridge's flow table, and its `wording` of OpenFlow messages
server      what neutron-server knows, and how it answers the agent
resources   the server's ports, networks and groups, and their form on the wire
extensions  a stand-in for agent extensions such as QoS
clock       time that passes only while the agent sleeps or waits
tasks       a queue in place of the agent's threads
replay      plays recorded output of ovsdb-client to a host
"""
