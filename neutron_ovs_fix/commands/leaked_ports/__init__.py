"""Find and reclaim the ports that Nova leaks.

A *suspect* is a port that names a server and is not plainly in use by it.
"""
