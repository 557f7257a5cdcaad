"""Starts other projects' voice agents on loopback, and calls them with `ihbench call`."""
