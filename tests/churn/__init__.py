"""Seeded random churn on real OVS, with faults mixed in."""
