"""How fast promptd is."""
