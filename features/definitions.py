"""The Feast repo. The stages apply it, and so does `feast -c features apply`."""

from pathlib import Path

from speechgrade.platform.feast import definitions, entity

recording = entity("recording", "One take of one task in one visit, so a join never fills a task from another visit.")
patient = entity("patient", "A speaker, written CORPUS/SPEAKER where the manifest has a corpus column.")

# For each study and feature version:
#   STUDY_recordings_VERSION  a view of the feature table, for training sets
#   STUDY_patients_VERSION    an online view of each patient's latest complete visit
#   STUDY_grading_VERSION     the feature service that gives a model its input
# And for a contrastive study:
#   STUDY_profiles            an online view of each speaker's phonological profile
globals().update(definitions(Path(__file__).parents[1], recording, patient))
