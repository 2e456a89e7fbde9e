"""The `speechgrade` command's arguments and exit status. Nothing heavy is imported until a command runs."""

import argparse
import gc
import io
import json
import keyword
import shutil
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from speechgrade import __version__
from speechgrade.core.errors import SpeechgradeError
from speechgrade.core.reading import DATE_ORDERS, Reading
from speechgrade.core.text import column_name, tidy

STAGES = (
    "fingerprint", "scan", "validate", "split", "embed", "retrieve", "develop", "compare", "audit", "lock", "evaluate",
    "report", "register",
)  # fmt: skip
FULL_BYTES = 10 << 20
OPERATIONS = ("status", "promote", "rollback", "serve", "schedule", "monitor", "forget", "ui")
CONTRASTIVE_STAGES = ("profile", "train", "probe", "grade", "summarise")


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="speechgrade",
        description="From recordings of clinical speech to a validated, locked model that grades a patient.",
        epilog="Exit status: 0 done, 1 the data or a gate said no, 2 wrong usage.",
    )
    top.add_argument("--version", action="version", version=f"speechgrade {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *, reads: bool = False) -> argparse.ArgumentParser:
        made = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if reads:
            add = made.add_argument_group("reading your own tables").add_argument
            add("--column", type=_alias, action="append", default=[], metavar="NAME=YOURS", help="such as speaker=ID")
            add("--patients", type=Path, metavar="FILE", help="a table with a row a patient, to take labels from")
            add("--sheet", metavar="NAME", help="where a workbook has recordings on several sheets")
            add("--dates", choices=DATE_ORDERS, help="where no date shows the order")
        return made

    manifest = "a .csv, .tsv, .xlsx or .parquet file with a row a recording"
    encoder = "a model on the hub, a folder, models:/NAME@ALIAS, or log-mel"
    cache = "by default the workspace's, or else beside the table"
    labels = "in order of severity, such as normal,reduced,poor"

    demo = command("demo", "run the whole pipeline on a synthetic cohort")
    demo.add_argument("study", nargs="?", choices=("cleft", "dysarthria"), default="cleft", help="default: cleft")
    demo.add_argument("--dir", type=Path, help="by default the checkout that you are in, or else ./speechgrade-demo")

    init = command("init", "make a workspace for a manifest, or add a study to one", reads=True)
    init.add_argument("dir", type=Path, metavar="DIR")
    init.add_argument("--manifest", type=Path, required=True, metavar="FILE", help=manifest)
    init.add_argument("--labels", type=_names, required=True, metavar="A,B,C", help=labels)
    init.add_argument("--encoder", metavar="NAME", help=f"{encoder} (default: facebook/hubert-base-ls960)")
    init.add_argument("--study", default="study", metavar="NAME", help="default: study")
    init.add_argument(
        "--method", choices=("frozen", "contrastive"), default="frozen", help="contrastive trains the encoder"
    )
    init.add_argument("--held-out", type=float, metavar="SHARE", help="without a split column (default: 0.2)")

    imports = command("import", "write a manifest from a folder, a table or a registry of corpora", reads=True)
    imports.add_argument("source", type=Path, metavar="SOURCE", help="a folder, a table, or a registry's .yaml file")
    imports.add_argument("--out", type=Path, default=Path("manifest.csv"), metavar="FILE", help="default: manifest.csv")
    imports.add_argument("--pattern", help="how the files are named, such as {speaker}/{task}.wav")
    layouts = "kaldi, torgo, ua-speech, easycall, copas, neurovoz, mdsc, cdsd, pc-gita or voc-als"
    imports.add_argument("--layout", type=str.lower, metavar="NAME", help=layouts)
    imports.add_argument("--audio", type=Path, metavar="DIR", help="where wav.scp's paths start (default: here)")
    imports.add_argument("--aetiology", metavar="NAME", help="from a registry, this one and its matched controls")
    imports.add_argument("--force", action="store_true", help="replace the manifest")

    run = command("run", "validate, embed, train, lock, evaluate, register and promote")
    run.add_argument("study", nargs="?", metavar="STUDY", help="by default every study of the workspace")
    run.add_argument("--no-look", action="store_true", help="leave the held-out patients unscored")

    validate = command("validate", "check a manifest and its audio", reads=True)
    validate.add_argument("manifest", type=Path, metavar="MANIFEST", help=manifest)
    validate.add_argument("--labels", type=_names, default=[], metavar="A,B,C", help="the labels that are allowed")
    validate.add_argument("--docs", type=Path, metavar="DIR", help="write Data Docs to this new folder")
    validate.add_argument("--no-audio", action="store_true", help="check the table alone, and open no recording")
    validate.add_argument("--json", action="store_true")

    embed = command("embed", "write a Parquet table with an embedding for each row of a manifest", reads=True)
    embed.add_argument("manifest", type=Path, metavar="MANIFEST", help=manifest)
    embed.add_argument("--encoder", required=True, metavar="NAME", help=encoder)
    embed.add_argument("--out", required=True, metavar="FILE.parquet", help="or s3://BUCKET/FILE.parquet")
    embed.add_argument("--layer", type=int, default=-1, metavar="N", help="default: the last")
    embed.add_argument("--precision", choices=("exact", "fast"), default="exact")
    embed.add_argument("--cache", type=Path, metavar="DIR", help=cache)

    predict = command("predict", "grade each visit in a manifest with a registered model", reads=True)
    predict.add_argument("manifest", type=Path, metavar="MANIFEST", help=manifest)
    predict.add_argument("--model", required=True, metavar="URI", help="such as models:/study@champion")
    predict.add_argument("--json", action="store_true")

    score = command("score", "give the metrics, with intervals, for anyone's predictions")
    score.add_argument("predictions", type=Path, metavar="PREDICTIONS.csv", help="columns speaker, label, predicted")
    score.add_argument("--labels", type=_names, required=True, metavar="A,B,C", help=labels)
    score.add_argument("--against", type=Path, metavar="OTHER.csv", help="another model's, for the same speakers")
    score.add_argument("--json", action="store_true")

    profile = command("profile", "write each speaker's phonological profile to a Parquet table", reads=True)
    profile.add_argument("manifest", type=Path, metavar="MANIFEST", help="with a transcript or an alignment column")
    profile.add_argument("--encoder", required=True, metavar="NAME", help=encoder)
    profile.add_argument("--reference-label", type=tidy, required=True, metavar="LABEL", help="the healthy speakers'")
    profile.add_argument("--out", type=Path, required=True, metavar="FILE.parquet")
    profile.add_argument("--layer", type=int, metavar="N", help="default: five sixths of the way up")
    profile.add_argument(
        "--directions", choices=("discriminant", "means"), default="discriminant", help="means is the paper's"
    )
    profile.add_argument("--labels", type=_names, default=[], metavar="A,B,C", help=f"to make pseudo-labels; {labels}")
    profile.add_argument(
        "--cuts", choices=("midpoints", "quantiles"), default="midpoints", help="between pseudo-labels"
    )
    profile.add_argument(
        "--mfa",
        nargs=3,
        action="append",
        default=[],
        metavar=("LANGUAGE", "DICTIONARY", "MODEL"),
        help="align this language's transcripts with the Montreal Forced Aligner",
    )
    profile.add_argument("--tokens", type=int, metavar="N", help="estimate each d' from this many tokens a side")
    profile.add_argument("--figure", type=Path, metavar="FILE.pdf", help="plot each label's profiles, as .pdf or .svg")
    profile.add_argument("--cache", type=Path, metavar="DIR", help=cache)

    model = "a registered model's name, which may be left out where there is only one"

    status = command("status", "show each model's champion and challenger, and why")
    status.add_argument("model", nargs="?", metavar="MODEL", help="by default every model")
    status.add_argument("--card", action="store_true", help="print the model cards")
    status.add_argument("--json", action="store_true")

    promote = command("promote", "make the latest model the champion, if it passes the policy")
    promote.add_argument("model", nargs="?", metavar="MODEL", help=model)
    promote.add_argument(
        "--override", metavar="REASON", help="promote it even so; git keeps the reason, so name no patient"
    )

    rollback = command("rollback", "make the previous champion the champion again")
    rollback.add_argument("model", nargs="?", metavar="MODEL", help=model)
    rollback.add_argument("--reason", default="", help="git keeps it, so name no patient")

    serve = command("serve", "serve the models over HTTP, with a page for the clinician")
    serve.add_argument("--port", type=int, default=8000, help="default: 8000")
    serve.add_argument("--host", default="127.0.0.1", help="any other than loopback needs SPEECHGRADE_TOKEN")
    serve.add_argument("--alias", default="champion", help="default: champion")

    schedule = command("schedule", "retrain and monitor on a schedule, with Prefect")
    schedule.add_argument("study", nargs="?", metavar="STUDY", help="by default every study of the workspace")
    schedule.add_argument("--cron", default="0 2 * * *", help="when to retrain (default: '0 2 * * *')")
    schedule.add_argument("--monitor-cron", default="0 1 * * *", metavar="CRON", help="default: '0 1 * * *'")
    schedule.add_argument("--timezone", metavar="ZONE", help="such as Europe/London (default: UTC)")
    schedule.add_argument("--look", action="store_true", help="score the held-out patients with each new model")
    schedule.add_argument("--port", type=int, default=4201, help="of its own Prefect server (default: 4201)")

    monitor = command(
        "monitor", "look for drift and a fall in accuracy, on visits that came after the champion", reads=True
    )
    monitor.add_argument("model", nargs="?", metavar="MODEL", help="by default every model")
    monitor.add_argument("--manifest", type=Path, metavar="FILE", help="in place of the study's new visits")
    monitor.add_argument("--json", action="store_true")

    forget = command("forget", "remove a patient who withdrew their consent")
    forget.add_argument("speaker", metavar="SPEAKER", help="or CORPUS/SPEAKER")
    forget.add_argument("--yes", action="store_true", help="do not ask")

    ui = command("ui", "serve the MLflow and Prefect UIs for this workspace, on this machine alone")
    ui.add_argument("--port", type=int, default=5000, help="MLflow's (default: 5000)")
    ui.add_argument("--prefect-port", type=int, default=4200, metavar="PORT", help="default: 4200")

    stage = command("stage", "run one stage; dvc.yaml calls this")
    stage.add_argument("stage", choices=STAGES + CONTRASTIVE_STAGES)
    stage.add_argument("study", nargs="?", default="", metavar="STUDY")
    return top


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(parser().parse_args(argv))
    name = arguments.pop("command")
    command = getattr(
        import_module(f"speechgrade.entry.{'operations' if name in OPERATIONS else 'commands'}"),
        name + "_" * keyword.iskeyword(name),
    )
    if "column" in arguments:
        columns: dict[str, list[str]] = {}
        for ours, theirs in arguments.pop("column"):
            columns.setdefault(ours, []).append(theirs)
        arguments["reading"] = Reading(columns, *(arguments.pop(key) for key in ("patients", "sheet", "dates")))
    as_json = arguments.pop("json", None)
    try:
        return int(command(**arguments, **({} if as_json is None else {"as_json": as_json})) or 0)
    except (Exception, KeyboardInterrupt) as error:
        if _interrupted(error):
            print("Interrupted. Finished work is kept.", file=sys.stderr)
            return 130
        # Each library has its own way of failing on a full disk.
        full = shutil.disk_usage(".").free < FULL_BYTES
        if not full and not isinstance(error, SpeechgradeError | OSError):
            raise
        print(
            error,
            *["The disk is full. Make room, and run again: finished work is kept."] * full,
            sep="\n",
            file=sys.stderr,
        )
        if as_json:
            faults = [fault.as_json() for fault in getattr(error, "faults", [])]
            print(json.dumps({"valid": False, "error": str(error), "faults": faults}, indent=1))
        return getattr(error, "exit_status", 1)


def script(argv: Sequence[str] | None = None) -> int:
    """The command as a process of its own.

    The platform's libraries make millions of objects as they are imported. Looking through them for cycles, again and
    again and once more on exit, would be a third of a short stage's time.
    """
    gc.set_threshold(200_000, 20, 20)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A Chinese name must not crash a Latin terminal.
    status = main(argv)
    # DuckDB aborts the process if its module is still there once Python has ended.
    if "duckdb" not in sys.modules:
        gc.freeze()
    return status


def _interrupted(error: BaseException | None) -> bool:
    """Prefect fails in its own way if a Ctrl-C comes while it sets up a task."""
    return error is not None and (isinstance(error, KeyboardInterrupt) or _interrupted(error.__context__))


def _names(text: str) -> list[str]:
    return [tidy(name) for name in text.split(",")]


def _alias(text: str) -> tuple[str, str]:
    ours, _, theirs = text.partition("=")
    if not ours.strip() or not theirs.strip():
        raise argparse.ArgumentTypeError("give our name, then yours, such as speaker=ID")
    return column_name(ours), theirs
