"""Find what is wrong in a snapshot. A new kind of finding is added in survey.py."""
