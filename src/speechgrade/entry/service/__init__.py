"""The HTTP service, and the clinician's page that it serves."""
