"""The table of desired flows, and their owners. No I/O."""
