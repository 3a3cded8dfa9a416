"""Real services, private to one run."""
