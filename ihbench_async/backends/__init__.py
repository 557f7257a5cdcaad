"""One module per provider, behind `base.Backend`."""
