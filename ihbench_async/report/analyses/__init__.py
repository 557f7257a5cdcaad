"""What each `analyze` command says."""
