"""Neutron's Open vSwitch agent, with our iteration in place of its own."""
