"""Audio, manifests, encoders, models and statistics. Nothing here imports a platform tool."""
