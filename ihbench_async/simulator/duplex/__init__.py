"""Agents that listen while they speak, and the links that they can be called on."""
