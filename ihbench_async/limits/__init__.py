"""When a call may go out, and what happens when it fails."""
