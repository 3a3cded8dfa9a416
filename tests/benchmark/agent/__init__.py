"""Stock and our agent, in turn, on the same private cloud."""
