"""Leave nothing behind when a port goes away; never harm one that stays."""
