"""Conversations, samples and baseline replies, from the hub, parquet or JSONL."""
