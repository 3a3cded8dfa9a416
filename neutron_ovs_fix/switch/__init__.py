"""Open vSwitch's side. Nothing here imports Neutron; it is handed what it needs.

replica    reads the rows from the copy of OVSDB that Neutron keeps in memory
fence      closes a row that has no filter, and opens it when it has one
writer     makes each bridge's flows equal to its table, with one bundle
healer     compares the two from time to time, and undoes any drift
conntrack  flushes connections, on either datapath
"""
