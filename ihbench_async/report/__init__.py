"""Numbers, laid out for people and for programs."""
