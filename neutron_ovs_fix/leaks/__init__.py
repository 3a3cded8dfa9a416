"""Find and reclaim the ports that Nova leaks.

scan gathers facts from nova and neutron, classifier judges them, reclaim acts.
A *suspect* is a port that names a server and is not plainly in use by it.
"""
