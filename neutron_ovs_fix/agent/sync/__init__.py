"""Compare what the agent has heard with the server, and make up for lost pushes."""
