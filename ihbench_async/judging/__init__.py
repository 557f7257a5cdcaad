"""What the judges are asked, and which of their answers count."""
