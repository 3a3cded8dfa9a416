"""What we replace in Neutron, and how its releases differ."""
