"""After a start, a restart of the switch, or somebody else's change."""
