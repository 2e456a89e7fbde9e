"""Manifests from folders, from the field's corpora, and from many corpora at once."""
