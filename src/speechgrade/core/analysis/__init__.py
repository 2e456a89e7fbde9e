"""What a study asks of its model besides a score."""
