"""What a run is asked to do, and all that can be checked or forecast before a paid call."""
