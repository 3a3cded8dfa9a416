"""neutron-ovs-fix check: what the installed Neutron's agent gets wrong, by trying it.

faults   each known fault, and how to provoke it on a simulated host
probe    provokes them all, in a process of its own
command  starts that process, and reports
"""
