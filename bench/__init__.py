"""Benchmarks. `python -m bench` runs them; docs/performance.md has the figures."""
