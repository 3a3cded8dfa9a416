"""The subcommands of neutron-ovs-fix. They share only `openflow` with the agent."""
