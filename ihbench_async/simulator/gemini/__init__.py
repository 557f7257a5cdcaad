"""Gemini's generateContent and Live protocols."""
