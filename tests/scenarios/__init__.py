"""The one list of scenarios that a real switch runs, on stock and on our agent."""
