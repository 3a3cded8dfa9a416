"""Neutron's own wiring and teardown, and what they leave to us."""
