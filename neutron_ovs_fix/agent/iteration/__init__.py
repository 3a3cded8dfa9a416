"""The steps of one iteration. loop.py takes them in order."""
