"""Take snapshots of this host or of saved output, and ask the cloud about ports."""
