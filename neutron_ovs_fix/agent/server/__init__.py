"""What neutron-server has said, and what it has yet to be told."""
