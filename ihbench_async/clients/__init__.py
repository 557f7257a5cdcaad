"""Talking to servers: HTTP, the chat format, and what an answer or an error means."""
