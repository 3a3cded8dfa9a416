"""Undo what leaked-ports did, from its journal.

Nothing records a restore. Each step first reads what Neutron has now, and does only
what is missing. That is why a run may be killed anywhere, or repeated.
"""
