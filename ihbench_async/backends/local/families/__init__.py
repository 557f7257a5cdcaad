"""One module for each family of open-weight audio models."""
