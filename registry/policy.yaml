# A model becomes @champion if it passes every gate. They read development results, never held-out ones.
# These floors only keep out a model that has learnt too little. Raise them to what your use demands.
format: 1
# With fewer, the outcome is "not enough evidence".
min_patients_per_label: 8
min_macro_f1: 0.6
# Of every label.
min_recall: 0.4
# That balanced accuracy beats guessing, given how few patients there are.
min_probability_above_chance: 0.95
# The share of patients who are graded two or more steps from their label.
max_distant_errors: 0.1
# Macro-F1 must exceed that of the best factor in the shortcut audit, such as age, by more than this.
min_lead_over_shortcuts: 0
# In macro-F1.
max_drop_from_champion: 0.03
# Given this many patients whom the champion never saw, the two models are also compared on them.
min_new_patients: 10
