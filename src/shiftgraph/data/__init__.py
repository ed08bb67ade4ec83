"""Reads directories, tables and exports into one sample table. The entry point is `loading`."""
