"""Utilities that are not specific to images or models."""
