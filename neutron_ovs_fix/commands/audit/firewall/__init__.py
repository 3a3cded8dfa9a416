"""What a port's flows let through, beside what the API's rules allow.

It is a model of its own, which uses nothing of the agent's or of Neutron's.

spans     addresses and services as ranges of numbers, and in words
regions   sets of packets
rules     the API's security groups
entries   what a dumped flow matches and does
pipeline  leads a set of packets through the tables
wanted    what the API forbids and requires, as sets of packets
questions which packets are tried for a port
compare   the packets on which the flows and the rules differ
"""
