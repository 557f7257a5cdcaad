"""A module for each provider, which names its subclass of `base.Backend` as `BACKEND`."""
