"""One run over several processes, which share its quotas, its cost cap and its display."""
