"""What is known of each port, and what is to be done for it. No I/O."""
