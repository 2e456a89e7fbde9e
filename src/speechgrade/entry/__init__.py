"""What users call: the command and the Prefect flows."""
