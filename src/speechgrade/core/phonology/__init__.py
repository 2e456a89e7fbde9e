"""Phonological profiles: how well a speaker keeps classes of sounds apart, with no training."""
