"""How right promptd is, on real models."""
