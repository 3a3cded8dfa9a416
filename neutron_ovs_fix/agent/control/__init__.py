"""What an operator can ask of the running agent, and order it to do."""
