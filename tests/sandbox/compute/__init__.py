"""A small compute cloud: Keystone, Glance, Placement, Nova and Neutron."""
