"""The long suites of `audit` and `diagnose`. CI runs agent/test_audit.py instead."""
