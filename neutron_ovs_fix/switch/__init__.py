"""Open vSwitch's side. Nothing here imports Neutron; it is handed what it needs.

replica    reads the rows from the copy of OVSDB that Neutron keeps in memory
fence      closes a row that has no filter, and opens it when it has one
conntrack  flushes connections, on either datapath
"""
