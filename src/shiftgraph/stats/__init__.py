"""Statistics on NumPy arrays."""
