"""Realtime protocols as state machines without I/O, and the socket driver that they share."""
