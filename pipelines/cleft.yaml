# A study. After a change, `speechgrade run` redoes only what the change affects.
format: 1
# Whether every report, run and grade must say that the data is synthetic.
synthetic: true

# In order of severity.
labels: [normal, reduced, poor]

# A visit that lacks one of these is set aside. With none, any recordings will do.
tasks: [baba, pipa, mama, feiji, didi, tuzi, nainai, laba, gege, kuzi, huahua, jiqi, qiqiu, xigua, zhuzi, chezi,
  shushu, rili, zuqiu, caodi, siji, a, o, e, i, u, yu]
# concatenate keeps each task in its own place, as the first paper does. mean averages them.
aggregation: concatenate

cohort:
  # A run stops if a larger share of the patients has no complete visit.
  max_set_aside: 0.2
  # Recordings with these flaws are left out, not just reported: silence, clipping, noise, length.
  exclude: []

# Used where the manifest has no split column. Once a model is locked, only new patients are placed.
split:
  held_out: 0.2
  seed: 0

encoder:
  # A model on the hub, a folder, or log-mel. For Mandarin, the paper uses TencentGameMate/chinese-hubert-base.
  name: facebook/wav2vec2-base-960h
  revision: main
  # alternate is every second layer, final is the last, or give a list: [4, 8].
  layers: alternate
  # exact, or fast.
  precision: exact

# The primary model: the one that is registered and served.
model:
  # ridge, logistic, linear_svm, rbf_svm, forest, neighbours, mlp or ordinal.
  classifier: ridge
  # blend weighs the layers by how well each follows the labels. choose lets the inner folds pick one.
  combine_layers: blend
  # Values to try in place of the classifier's own, such as {alpha: [0.1, 1]}.
  grid: {}

# The outer folds. Each one's inner folds are the others.
folds:
  count: 5
  seed: 0

uncertainty:
  # The share of patients of each grade whose set of possible grades must hold it.
  coverage: 0.9
  # A set of this many grades is referred to a clinician.
  refer_from: 2

analyses:
  # Of nested cross-validation, with other folds.
  repeats: 5
  # The same with the held-out patients added, as in the paper. It is locked with the model.
  pooled_repeats: 0
  permutations: 199
  # Shares of the development patients.
  learning_curve: [0.4, 0.6, 0.8]
  # Columns to audit besides age, sex and corpus, such as a site or a microphone.
  shortcuts: []
  # Columns with each rater's own grade.
  raters: []

# Other models, locked with the primary one. Each is the model that it is `like`, but for what it names, and is
# compared with that model. More that you can add:
#   wavlm: {like: paper, encoder: microsoft/wavlm-base-plus}
#   resnet18: {classifier: resnet18}
#   percent: {classifier: regression, column: intelligibility}
#   finer: {column: four_grades, collapse: {normal: normal, mild: reduced, moderate: poor, severe: poor}}
arms:
  paper: {classifier: logistic, layers: final}
  linear_svm: {like: paper, classifier: linear_svm}
  rbf_svm: {like: paper, classifier: rbf_svm}
  forest: {like: paper, classifier: forest}
  neighbours: {like: paper, classifier: neighbours}
  mlp: {like: paper, classifier: mlp}
  ordinal: {like: paper, classifier: ordinal}
  mean_pooling: {aggregation: mean}
  shuffled_tasks: {aggregation: shuffle}
