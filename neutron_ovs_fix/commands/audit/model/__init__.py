"""A host as the audit sees it: its rows, its flows and whom each is for. Pure."""
