"""Formats results as text for a terminal."""
