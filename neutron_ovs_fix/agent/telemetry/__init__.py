"""Repairs and metrics."""
