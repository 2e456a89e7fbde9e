"""Trains an encoder on learner-sentences, and compares it with the frozen one on unseen speakers."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from cohorts import train_briefly
from common import ENCODER, data, header, row, run

from speechgrade.core.contrastive.prose import ARMS

with TemporaryDirectory() as scratch:
    options = ["--manifest", data("learner-sentences") / "manifest.csv", "--labels", "high,middle,low"]
    run(Path(scratch), "speechgrade", "init", ".", *options, "--method", "contrastive", "--encoder", ENCODER)
    train_briefly(Path(scratch), 2)
    cost = run(Path(scratch), "speechgrade", "run")
    model = json.loads(Path(scratch, "reports/study/metrics.json").read_text())["models"]["study"]

print(
    f"{cost.seconds / 60:.1f} minutes in {cost.gigabytes:.1f} GB, with {model['held_out']['patients']} test speakers."
)
header("Encoder", "Probe", "Per utterance", "Per speaker", "The trained one's lead, per utterance")
for arm in model["comparison"]["arms"]:
    lead = arm["lead"]["utterance"]
    scores = [f"{arm[unit]['macro_f1']:.3f}" for unit in ("utterance", "speaker")]
    row(
        ARMS[arm["arm"]],
        arm["probe"],
        *scores,
        "{:+.3f} [{:+.3f}, {:+.3f}]".format(lead["difference"], *lead["interval"]),
    )
