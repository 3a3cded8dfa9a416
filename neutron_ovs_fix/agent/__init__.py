"""The agent. Events are hints; the bridge is the truth. Read in this order:

ledger    what was wired, compared with the bridge
agent     hands that difference to Neutron's own wiring and teardown
replica   reads the bridge
bridge    port lookups that agree with the ledger
firewall  what Neutron's teardown misses
sweep     a subclass that also clears up what no ledger knows of
compat    every difference between releases

All that we wire or remove is decided here. ../extras adds only speed and reports.
"""
