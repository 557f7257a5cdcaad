"""From a plan to stored, judged replies."""
