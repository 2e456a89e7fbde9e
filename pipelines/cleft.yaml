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

# Used where the manifest has no split column. Once a model is locked, only new patients are placed.
split:
  held_out: 0.2
  seed: 0

encoder:
  # A model on the hub, a folder, or log-mel. For Mandarin, the paper uses TencentGameMate/chinese-hubert-base.
  name: facebook/wav2vec2-base-960h
  revision: main
  # search lets the inner folds choose among every second layer. final is the paper's recipe. Or a list: [4, 8].
  layers: search
  # exact, or fast.
  precision: exact

# Principal components, then logistic regression.
grid:
  components: [10, 20]
  C: [0.001, 0.01, 0.1, 1]
  class_weight: [uniform, balanced]

# The outer folds. Each one's inner folds are the others.
folds:
  count: 5
  seed: 0
