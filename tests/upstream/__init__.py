"""Neutron's own functional tests of the agent, its QoS extension and its firewall.

__main__  runs each test in a process of its own
revive    undoes upstream's skips, and fits the tests to the sandbox
ours      makes them build our classes
"""
