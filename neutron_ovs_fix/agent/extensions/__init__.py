"""What each of Neutron's agent extensions needs beside its own code."""
