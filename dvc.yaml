# The graph, for each study in pipelines/. `dvc repro` runs it, and so does the flow in flows/retrain.py.
vars:
  - studies: ["cleft"]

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
    foreach: ${studies}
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
    foreach: ${studies}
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
    foreach: ${studies}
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
    foreach: ${studies}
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
    foreach: ${studies}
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
    foreach: ${studies}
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
    foreach: ${studies}
    do:
      desc: Enter the look in the ledger, then grade the held-out patients with the model and its arms.
      cmd: speechgrade stage evaluate ${item}
      deps:
        - outputs/code.json
        - outputs/${item}/model
        - outputs/${item}/arms
        - outputs/${item}/training
        - outputs/${item}/development
        - outputs/${item}/held_out_patients.json
        - outputs/${item}/recordings.parquet
        - outputs/${item}/features
      outs:
        - outputs/${item}/evaluation.json

  report:
    foreach: ${studies}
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

  register:
    foreach: ${studies}
    do:
      desc: Make MLflow and Feast agree with the outputs and with the records in registry/.
      cmd: speechgrade stage register ${item}
      always_changed: true
      deps:
        - outputs/${item}/model
        - reports/${item}/metrics.json
