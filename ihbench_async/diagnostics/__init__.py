"""Trying out an endpoint: one request, or a load test."""
