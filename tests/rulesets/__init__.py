"""Random rule sets: after each step, br-int has what a fresh stock agent writes.

The server, OVSDB and the clock are the simulation's. br-int's flows are on a real
ovs-vswitchd, which is given each agent's own text and messages.

world    the random steps
bridge   connects an agent's br-int to the real switch
fresh    the stock agent, in a process of its own
packets  what the rules allow, and what the switch does
run      takes the steps, and judges each
"""
