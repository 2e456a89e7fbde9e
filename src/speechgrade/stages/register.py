"""Makes MLflow and Feast agree with the study's outputs and the records in `registry/`.

Their stores are not versioned, so this runs on every `dvc repro`. It is how a clone, a checkout, or a moved or copied
workspace gets a true registry. While nothing has changed, it needs the standard library alone.
"""

from collections.abc import Callable
from pathlib import Path

from speechgrade.core.card import model_card
from speechgrade.core.files import Record, digest, file_digest, read_record, read_record_or_empty, write_record
from speechgrade.core.lock import LOCK, verify_lock
from speechgrade.core.progress import say
from speechgrade.core.workspace import ModelPaths, Result, StudyPaths
from speechgrade.platform import mlflow_store
from speechgrade.stages import lock


def run(study: StudyPaths) -> None:
    # These were written by stages that DVC may have skipped.
    for model in study.models():
        lock.keep(study, verify_lock(model.result.model))
    if look := read_record(study.evaluation)["look"]:
        study.workspace.ledger.enter(look)
    follow(study)


def follow(study: StudyPaths) -> None:
    """This also works after a run that failed, when a rollback may be needed most."""
    workspace, models = study.workspace, study.every_model()
    workspace.ledger.restore()
    for model in models:
        _mend_champion(model)

    def registry_state() -> list[object]:
        stores = [mlflow_store.shared_uri() or mlflow_store.aliases(workspace, model.name) for model in models]
        looks = sorted(path.name for path in workspace.ledger.folder.glob("*.json"))
        files, decisions = mlflow_store.model_files(workspace, study.name), [model.decisions() for model in models]
        return [stores, files, _digests(study.reports / "metrics.json"), decisions, looks]

    def registry_lost() -> bool:
        if not mlflow_store.shared_uri():
            return False
        from speechgrade.platform.mlflow import connect

        with connect(workspace) as registry:
            champions = [(model.name, champion["lock"]) for model in models if (champion := model.champion())]
            latest = [(model.name, verify_lock(model.result.model)["lock"]) for model in models if model.result.intact]
            return not all(registry.holds(*each) for each in {*champions, *latest})

    def features_lost() -> bool:
        # A sync with a server removes this file.
        if workspace.online_database.exists():
            return False
        from speechgrade.stages.online import is_current

        return not is_current(study)

    def features_state() -> list[object]:
        sources = [study.recordings, study.visits, study.feature_index, study.profiles / "profiles.parquet"]
        served = [read_record(result.model / LOCK)["lock"] for model in models for result in model.served()]
        stores = sorted(path.name for path in workspace.feast.glob("*.db"))
        return [stores, _digests(*sources, *sorted(workspace.feast_repo.glob("*.*"))), sorted(set(served))]

    def sync_features() -> None:
        from speechgrade.stages.online import sync

        sync(study, [result.model for model in models for result in model.served()])

    # First, so that a server which follows an alias finds that model's patients online.
    if study.visits.exists() and study.feature_index.exists():
        _when_changed(study, workspace.feast, features_state, features_lost, sync_features)
    _when_changed(study, workspace.mlflow, registry_state, registry_lost, lambda: [*map(_sync_mlflow, models)])


def card(model: ModelPaths, result: Result) -> str:
    report = result.metrics
    return model_card(report, model.decisions(), model.study.workspace.ledger.looks_beside(report["lineage"]["look"]))


def _digests(*paths: Path) -> list[str]:
    return [file_digest(path) for path in paths if path.is_file()]


def _mend_champion(model: ModelPaths) -> None:
    archive = model.archived(champion["lock"]) if (champion := model.champion()) else None
    if archive and archive.model.exists() and not archive.intact:
        from speechgrade.platform import dvc

        say(f"The champion of '{model.name}' had changed in registry/champions, and is being restored from DVC.")
        dvc.restore(model.study.workspace, archive.model.parent)


def _when_changed(
    study: StudyPaths, store: Path, state: Callable[[], object], lost: Callable[[], bool], sync: Callable[[], object]
) -> None:
    """A store on a server can lose things with no sign here, so `lost` asks it."""

    def now() -> Record:
        return {"state": digest([str(study.workspace.root), state()])}

    memo = store / "synced" / f"{study.name}.json"
    if read_record_or_empty(memo) != now() or lost():
        # A sync that is cut short must not pass for the one before it.
        memo.unlink(missing_ok=True)
        sync()
        write_record(memo, now())


def _sync_mlflow(model: ModelPaths) -> None:
    from speechgrade.platform.mlflow import CHALLENGER, CHAMPION, connect

    name, workspace, champion = model.name, model.study.workspace, model.champion()
    with connect(workspace) as registry:

        def entered(result: Result) -> str:
            return registry.register(result, workspace.root, card(model, result))

        crowned = champion and entered(model.find(champion["lock"]))
        current = entered(model.result) if model.result.intact else crowned
        if not current:
            return
        decisions = model.decisions()
        for decision in decisions:
            registry.describe_decision(name, decision)
        held, changed = registry.alias(name, CHAMPION), max((d["time"] for d in decisions if d["promoted"]), default="")
        # A shared server may know of a later promotion than this clone does.
        if not (mlflow_store.shared_uri() and held and held.tags.get("promoted", "") > changed):
            registry.set_alias(name, CHAMPION, crowned or None)
        registry.set_alias(name, CHALLENGER, None if current == crowned else current)
    say(f"Version {current} of model '{name}' is @{CHAMPION if current == crowned else CHALLENGER}.")
