"""Neutron's side of the agent. docs/agent-design.md explains the design.

Start with these three:

agent       the one subclass, which hands Neutron's calls to the objects below
reconciler  one iteration: read, judge, plan, and carry the plan out
wiring      runs Neutron's own wiring and teardown, for a batch of ports

Each of the others has one job:

loop        when the reconciler runs, and what happens if it cannot
assembly    builds the objects and connects them
bridge      port lookups that agree with the ledger, and what the switch has refused
cache       what the server has said about a port; asks it off the loop
members     remembers the addresses of each remote group's members
questions   other calls to the server, which the loop waits for only briefly
server      what Neutron's code gets in place of its client for the server
status      sends the statuses, and corrects those that late reports have undone
vlans       holds local VLANs for ports that may come back
connections flushes those that a port or a network has left
failures    tells one port's error from one that every port would meet
sweep       deletes an earlier run's flows
queues      deletes an earlier run's rows for minimum bandwidths
tunnels     tells the sweep when l2population is done, and which tunnels it left out
tags        puts right a row's tag that something else has changed
policies    keeps each port's QoS policy, also while the port is parked
firewall, extensions, dvr, trunks   adapters for those parts of Neutron
repairs     logs, counts and notifies what stock would have missed
metrics     the file for the node exporter
footprint   CPU and memory that libraries would waste
compat      the calls that differ between releases
seams       everything of Neutron's that we override or reach into

These connect Neutron to the flow table:

recording   enters in the table each flow that Neutron's code writes or deletes
owners      on whose behalf a flow is written
filters, routing    give the firewall's and the distributed routers' flows their owners
flows       what wiring and teardown do with the table, or without one
replay      refills a restarted switch from the table
"""
