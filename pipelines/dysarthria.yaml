# A study that trains an encoder for each aetiology. After a change, `speechgrade run` redoes only what it affects.
format: 1
method: contrastive
# Whether every report, run and grade must say that the data is synthetic.
synthetic: true
# In order of severity, from the healthiest.
labels: [control, mild, moderate, severe]
# Labels to count as their neighbour, where there are too few speakers: {moderate: severe}.
merge: {}
# Each gets a model. With none, there is one model for everyone.
aetiologies: [cp, pd, als]
# A visit that lacks one of these is set aside. With none, any recordings will do.
tasks: []
cohort:
  # A run stops if a larger share of the patients has no complete visit.
  max_set_aside: 0.2
  # Recordings with these flaws are left out, not just reported: silence, clipping, noise, length.
  exclude: []
# Shares of the labelled speakers, used where the manifest does not give their split.
split:
  held_out: 0.2
  validation: 0.2
  seed: 0
encoder:
  # What training starts from: a model on the hub, or a folder. The paper uses facebook/hubert-base-ls960.
  name: facebook/wav2vec2-base-960h
  revision: main
# For training speakers with no label, from their phonological profiles.
pseudo_labels:
  use: true
  layer: default
  directions: discriminant
  cuts: midpoints
  # For transcripts in other languages than English: {es: [DICTIONARY, ACOUSTIC_MODEL]}.
  mfa: {}
training:
  # How many of the top layers are trained.
  layers: 4
  # The paper's is 256.
  batch_size: 32
  # The most for each stage, which stops after `patience` epochs with no better validation macro-F1. The paper's is 5.
  epochs: 2
  patience: 2
  learning_rate: 0.0001
  dropout: true
  # mixed, or float32.
  precision: mixed
  temperature: 0.07
  hard_negative_weight: 3
  # For a neighbouring grade, and for one further off.
  margins: [0.2, 0.4]
runs:
  # The first seed's encoders are served. The others show how much is chance.
  seeds: [0]
  # Healthy controls are capped at the largest grade of disorder, in recordings or speakers, or all are used.
  controls: recordings
  # Whether to train the mixed encoder, and every encoder without pseudo-labels, for comparison.
  ablations: true
# Each group that is left out costs one more training, from stage 1 on.
leave_out:
  # Folds of the training speakers, whose results then decide promotion. With 0, the validation speakers' do.
  speaker_folds: 0
  corpora: true
uncertainty:
  # The share of patients of each grade whose set of possible grades must hold it.
  coverage: 0.9
  # A set of this many grades is referred to a clinician.
  refer_from: 2
# A change here trains nothing again.
resources:
  # For the frozen layers' output, at 0.55 GB for an hour of speech. What does not fit is computed each time.
  cache_gigabytes: 20
  # 0 is one for each GPU.
  processes: 0
  checkpoint_seconds: 120
