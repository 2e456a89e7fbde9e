# The graph. `dvc repro` runs it, and so does the flow in flows/retrain.py.
# A study of pipelines/ runs once it is in the first list, and in the list of its method.
vars:
  - studies: ["cleft"]
  - frozen: ["cleft"]
  - contrastive: []

stages:
  fingerprint:
    desc: Hash speechgrade's code, so that an upgrade reruns the stages.
    cmd: speechgrade stage fingerprint
    always_changed: true
    outs:
      - outputs/code.json: {cache: false, persist: true}

  scan:
    foreach: ${studies}
    do:
      desc: Hash the manifest and its audio, which may lie outside the workspace.
      cmd: speechgrade stage scan ${item}
      always_changed: true
      deps:
        - outputs/code.json
      outs:
        - outputs/${item}/inventory.json: {cache: false, persist: true}
        - outputs/${item}/encoder.json: {cache: false, persist: true}
        - outputs/${item}/look.json: {cache: false, persist: true}

  validate:
    foreach: ${studies}
    do:
      desc: Run the Great Expectations suites, and set incomplete visits aside.
      cmd: speechgrade stage validate ${item}
      deps:
        - outputs/code.json
        - outputs/${item}/inventory.json
      params:
        - pipelines/${item}.yaml: [synthetic, labels, tasks, cohort]
      outs:
        - outputs/${item}/recordings.parquet
        - outputs/${item}/visits.json
        - reports/${item}/data_docs
        - reports/${item}/quality.csv

  split:
    foreach: ${studies}
    do:
      desc: Give new patients a side. It reads and extends data/STUDY/splits.json, and keeps data.dvc true.
      cmd: speechgrade stage split ${item}
      always_changed: true
      deps:
        - outputs/${item}/visits.json
      params:
        - pipelines/${item}.yaml: [split]
      outs:
        - outputs/${item}/development_patients.json
        - outputs/${item}/held_out_patients.json
        - outputs/${item}/development_details.json
        - outputs/${item}/held_out_details.json

  embed:
    foreach: ${frozen}
    do:
      desc: Encode new audio, and write a feature table for each layer.
      cmd: speechgrade stage embed ${item}
      deps:
        - outputs/code.json
        - outputs/${item}/encoder.json
        - outputs/${item}/recordings.parquet
      outs:
        - outputs/${item}/features

  retrieve:
    foreach: ${frozen}
    do:
      desc: Check the feature tables, and get the development patients' rows from Feast.
      cmd: speechgrade stage retrieve ${item}
      deps:
        - outputs/code.json
        - outputs/${item}/development_patients.json
        - outputs/${item}/recordings.parquet
        - outputs/${item}/features
      params:
        - pipelines/${item}.yaml: [tasks]
      outs:
        - outputs/${item}/training

  develop:
    foreach: ${frozen}
    do:
      desc: Nested cross-validation of the primary model, its calibration, and its final fit.
      cmd: speechgrade stage develop ${item}
      deps:
        - outputs/code.json
        - outputs/${item}/development_patients.json
        - outputs/${item}/training
      params:
        - pipelines/${item}.yaml: [synthetic, labels, tasks, aggregation, encoder, model, folds, uncertainty]
      outs:
        - outputs/${item}/development

  compare:
    foreach: ${frozen}
    do:
      desc: Develop each arm that has changed, on the same folds.
      cmd: speechgrade stage compare ${item}
      deps:
        - outputs/code.json
        - outputs/${item}/development_patients.json
        - outputs/${item}/development_details.json
        - outputs/${item}/training
      params:
        - pipelines/${item}.yaml: [labels, tasks, aggregation, encoder, model, folds, arms, analyses.pooled_repeats]
      outs:
        - outputs/${item}/arms

  audit:
    foreach: ${frozen}
    do:
      desc: Repeats, a permutation test, a learning curve and the shortcut audit.
      cmd: speechgrade stage audit ${item}
      deps:
        - outputs/code.json
        - outputs/${item}/development_details.json
        - outputs/${item}/training
        - outputs/${item}/development
      params:
        - pipelines/${item}.yaml: [analyses]
      outs:
        - outputs/${item}/audit.json

  lock:
    foreach: ${frozen}
    do:
      desc: Hash the model, its feature specs, its data, its settings and its arms.
      cmd: speechgrade stage lock ${item}
      deps:
        - outputs/code.json
        - outputs/${item}/development
        - outputs/${item}/arms
      outs:
        - outputs/${item}/model

  evaluate:
    foreach: ${frozen}
    do:
      desc: Enter the look in the ledger, then grade the held-out patients with the model and its arms.
      cmd: speechgrade stage evaluate ${item}
      deps:
        - outputs/code.json
        - outputs/${item}/model
        - outputs/${item}/arms
        - outputs/${item}/training
        - outputs/${item}/development
        - outputs/${item}/look.json
        - outputs/${item}/held_out_patients.json
        - outputs/${item}/recordings.parquet
        - outputs/${item}/features
      outs:
        - outputs/${item}/evaluation.json

  report:
    foreach: ${frozen}
    do:
      cmd: speechgrade stage report ${item}
      deps:
        - outputs/code.json
        - outputs/${item}/visits.json
        - outputs/${item}/development_details.json
        - outputs/${item}/held_out_details.json
        - outputs/${item}/development
        - outputs/${item}/arms
        - outputs/${item}/audit.json
        - outputs/${item}/model
        - outputs/${item}/evaluation.json
      params:
        - pipelines/${item}.yaml: [analyses]
      outs:
        - reports/${item}/report.html
        - reports/${item}/figures
        - reports/${item}/tables
        - reports/${item}/predictions.csv
        - reports/${item}/set_aside.csv
      metrics:
        - reports/${item}/metrics.json

  profile:
    foreach: ${contrastive}
    do:
      desc: List the utterances, profile their speakers, and make pseudo-labels.
      cmd: speechgrade stage profile ${item}
      deps:
        - outputs/code.json
        - outputs/${item}/inventory.json
        - outputs/${item}/encoder.json
        - outputs/${item}/recordings.parquet
        - outputs/${item}/development_patients.json
        - outputs/${item}/development_details.json
        - outputs/${item}/held_out_details.json
      params:
        - pipelines/${item}.yaml: [labels, merge, aetiologies, pseudo_labels, leave_out]
      outs:
        - outputs/${item}/utterances.parquet
        - outputs/${item}/pseudo_labels.json
        - outputs/${item}/profiles

  train:
    foreach: ${contrastive}
    do:
      desc: Train each encoder that has changed, and write its feature table.
      cmd: speechgrade stage train ${item}
      deps:
        - outputs/code.json
        - outputs/${item}/encoder.json
        - outputs/${item}/utterances.parquet
        - outputs/${item}/pseudo_labels.json
      params:
        - pipelines/${item}.yaml: [labels, merge, aetiologies, split, pseudo_labels.use, training, runs, leave_out]
      outs:
        - outputs/${item}/features
        - outputs/${item}/encoders

  probe:
    foreach: ${contrastive}
    do:
      desc: Fit and calibrate each aetiology's probe, leave speakers and corpora out, and lock the models.
      cmd: speechgrade stage probe ${item}
      deps:
        - outputs/code.json
        - outputs/${item}/development_details.json
        - outputs/${item}/utterances.parquet
        - outputs/${item}/pseudo_labels.json
        - outputs/${item}/features
        - outputs/${item}/encoders
      params:
        - pipelines/${item}.yaml: [synthetic, tasks, uncertainty]
      outs:
        - outputs/${item}/development
        - outputs/${item}/model

  grade:
    foreach: ${contrastive}
    do:
      desc: Enter the looks in the ledger, then grade the held-out speakers with every encoder.
      cmd: speechgrade stage grade ${item}
      deps:
        - outputs/code.json
        - outputs/${item}/look.json
        - outputs/${item}/held_out_patients.json
        - outputs/${item}/utterances.parquet
        - outputs/${item}/pseudo_labels.json
        - outputs/${item}/features
        - outputs/${item}/model
      params:
        - pipelines/${item}.yaml: [labels]
      outs:
        - outputs/${item}/evaluation.json

  summarise:
    foreach: ${contrastive}
    do:
      desc: Write the report.
      cmd: speechgrade stage summarise ${item}
      deps:
        - outputs/code.json
        - outputs/${item}/visits.json
        - outputs/${item}/utterances.parquet
        - outputs/${item}/profiles
        - outputs/${item}/features
        - outputs/${item}/development
        - outputs/${item}/model
        - outputs/${item}/evaluation.json
      params:
        - pipelines/${item}.yaml: [labels]
      outs:
        - reports/${item}/report.html
        - reports/${item}/figures
        - reports/${item}/tables
        - reports/${item}/predictions.csv
      metrics:
        - reports/${item}/metrics.json

  register:
    foreach: ${studies}
    do:
      desc: Make MLflow and Feast agree with the outputs and with the records in registry/.
      cmd: speechgrade stage register ${item}
      always_changed: true
      deps:
        - outputs/${item}/model
        - reports/${item}/metrics.json
