"""Find and reclaim the ports that Nova leaks.

scan gathers facts from nova and neutron, classifier judges them, holders spares
the ports that other services hold, and reclaim acts.
orphans finds the other kinds that --kind names, and restore undoes a reclaim.
A *suspect* is a port that names a server and is not plainly in use by it.
"""
