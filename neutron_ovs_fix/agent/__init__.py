"""The agent. Events are hints; the bridge is the truth.

These decide which ports are wired and torn down. Read them in this order:

ledger     what was wired, compared with the bridge (pure)
agent      the subclass: hands that difference to Neutron's own wiring and teardown
replica    reads the bridge from Neutron's in-memory copy of OVSDB
bridge     br-int, with port lookups that agree with the ledger

These clear up what that teardown misses:

firewall   what the openvswitch firewall forgets: connections, shared flows, ports
sweep      what an earlier run left

These delete nothing from a bridge:

pacer      when the next iteration starts
repairs    which changes stock would have missed, and who is told
footprint  CPU and memory that libraries would waste
compat     every difference between releases
"""
