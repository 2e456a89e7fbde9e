"""Trains an encoder on learner-sentences, and compares it with the frozen one on unseen speakers."""

import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from common import ENCODER, data, header, row, run

from speechgrade.core.contrastive.prose import ARMS

# Cut short for 2 cores. The rest is what `init` writes.
SETTINGS = {"seeds": "[0]", "epochs": "2", "speaker_folds": "0", "use": "false"}

with TemporaryDirectory() as scratch:
    options = ["--manifest", data("learner-sentences") / "manifest.csv", "--labels", "high,middle,low"]
    run(Path(scratch), "speechgrade", "init", ".", *options, "--method", "contrastive", "--encoder", ENCODER)
    text = (path := Path(scratch, "pipelines/study.yaml")).read_text()
    for key, value in SETTINGS.items():
        text = re.sub(rf"(?m)^  {key}: .*", f"  {key}: {value}", text)
    path.write_text(text)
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
