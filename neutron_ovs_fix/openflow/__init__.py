"""A flow as text. This is all that the agent and the commands share."""
