"""Requests to OpenStack's APIs, for every subcommand that makes any."""
