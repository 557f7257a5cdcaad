"""The built-in links for live calls."""
