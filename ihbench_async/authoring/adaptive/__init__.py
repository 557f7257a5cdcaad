"""The adaptive caller, which writes and voices its lines during a live call."""
