"""A run's files: append-only rows, with a manifest, a journal and a lock beside them."""
