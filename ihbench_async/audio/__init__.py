"""Decoding, resampling and pacing."""
