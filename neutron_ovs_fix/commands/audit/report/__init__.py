"""Findings as the report's rows, and as metrics."""
