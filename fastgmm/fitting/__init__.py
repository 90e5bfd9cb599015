"""Starts, the EM loops and the M-step rules."""
