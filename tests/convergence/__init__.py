"""Fail every call once, in every way, and judge the host by packets.

histories  what happens to the host, in the words of `world`
world      a small cloud, and what users, Nova and operators do to it
machine    the agent's process on the simulated host, with every call through the `seam`
cloud      the server, with l2population, QoS and pushes that can be late
threads    the agent's threads and locks, on simulated time
netfilter  iptables and ipset
walker     where a packet goes, by the flows that `flowtext` reads
probes     the packets that are tried, and where the API says that each may go
state      flows, rows and statuses, without the numbers that each run picks anew
judge      what must hold after every write, and at the end
runs       one process for each call and each way to fail it

`python -m tests.convergence --help` says how to repeat one run.
"""
