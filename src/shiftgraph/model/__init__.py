"""Encoder + method: fit, predict, adapt, save, load."""
