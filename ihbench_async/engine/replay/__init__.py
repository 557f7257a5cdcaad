"""Replays recorded conversations to a model, and stores its replies."""
