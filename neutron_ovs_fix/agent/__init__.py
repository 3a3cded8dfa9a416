"""The agent. Events are hints; the bridge is the truth.

Read in this order:

ledger    what was wired, compared with the bridge (pure)
agent     the subclass: hands that difference to Neutron's own wiring and teardown
replica   reads the bridge from Neutron's in-memory copy of OVSDB
bridge    br-int, with port lookups that agree with the ledger
firewall  what the openvswitch firewall forgets: connections, shared flows, ports
sweep     clears up after an earlier run
pacer     when the next iteration starts
repairs   which changes stock would have missed, and who is told
footprint CPU and memory that libraries would waste
compat    every difference between releases
"""
