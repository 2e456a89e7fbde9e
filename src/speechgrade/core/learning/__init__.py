"""From feature vectors to grades: classifiers, their search, and their uncertainty."""
