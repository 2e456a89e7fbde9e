"""A synthetic cohort for the demo. No patient is in it."""
