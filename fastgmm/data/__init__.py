"""Rows wherever they live: check them, sample them, and run passes over their blocks."""
