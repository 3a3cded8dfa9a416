"""What the subcommands share: exit codes, safe output and metrics."""
