"""Model and judge settings, and how they are read."""
