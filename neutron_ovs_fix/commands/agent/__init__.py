"""neutron-ovs-fix agent: questions and orders for the agent that runs on this host."""
