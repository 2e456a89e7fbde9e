"""Frozen speech encoders: checkpoints, one shared forward pass, and pooling."""
