"""Makes MLflow and Feast agree with the study's outputs and the records in `registry/`.

Their stores are not versioned, so this runs on every `dvc repro`. It is how a clone, a checkout, or a moved or copied
workspace gets a true registry. While nothing has changed, it needs the standard library alone.
"""

from collections.abc import Callable
from pathlib import Path

from speechgrade.core.errors import IntegrityError
from speechgrade.core.files import Record, digest, file_digest, read_record, read_record_or_empty, short, write_record
from speechgrade.core.lock import verify_lock
from speechgrade.core.progress import say
from speechgrade.core.workspace import StudyPaths
from speechgrade.platform import mlflow_store
from speechgrade.stages import lock


def run(study: StudyPaths) -> None:
    workspace, record = study.workspace, verify_lock(study.model)
    # These were written by stages that DVC may have skipped.
    lock.keep(study, record)
    workspace.ledger.restore()
    if look := read_record(study.evaluation)["look"]:
        workspace.ledger.enter(look)

    champion, settings = study.champion(), record["settings"]
    versions = sorted({tuple(each["layer_versions"]) for each in (study.result.metrics["lineage"], champion) if each})

    def registry_state() -> list[object]:
        store = mlflow_store.shared_uri() or mlflow_store.aliases(workspace, study.name)
        return [store, file_digest(study.reports / "metrics.json"), study.decisions()]

    def features_state() -> list[object]:
        sources = [study.recordings, study.visits, study.feature_index, *sorted(workspace.feast_repo.glob("*.*"))]
        stores = sorted(path.name for path in workspace.feast.glob("*.db"))
        return [stores, [file_digest(path) for path in sources], versions, settings["tasks"], settings["aggregation"]]

    _when_changed(study, workspace.mlflow, registry_state, lambda: _sync_mlflow(study, record["lock"], champion))
    _when_changed(study, workspace.feast, features_state, lambda: _sync_features(study, settings, versions))


def _when_changed(study: StudyPaths, store: Path, state: Callable[[], object], sync: Callable[[], None]) -> None:
    def now() -> Record:
        return {"state": digest([str(study.workspace.root), state()])}

    memo = store / "synced" / f"{study.name}.json"
    if read_record_or_empty(memo) != now():
        # A sync that is cut short must not pass for the one before it.
        memo.unlink(missing_ok=True)
        sync()
        write_record(memo, now())


def _sync_mlflow(study: StudyPaths, lock: str, champion: Record | None) -> None:
    from speechgrade.platform.mlflow import CHALLENGER, CHAMPION, connect

    name, root = study.name, study.workspace.root
    with connect(study.workspace) as registry:
        crowned = None
        if champion:
            result = study.result if champion["lock"] == lock else study.archived(champion["lock"])
            if not result.model.exists():
                raise IntegrityError(
                    f"The champion, {short(champion['lock'])}, is not in registry/champions. Run `dvc pull`."
                )
            crowned = registry.register(result, root)
        current = registry.register(study.result, root)
        for decision in {decision["lock"]: decision for decision in study.decisions()}.values():
            registry.describe_decision(name, decision)
        held = registry.alias(name, CHAMPION)
        # A shared server may know of a later promotion than this clone does.
        behind = mlflow_store.shared_uri() and held and held.tags.get("promoted", "") > (champion or {}).get("time", "")
        if not behind:
            registry.set_alias(name, CHAMPION, crowned)
        registry.set_alias(name, CHALLENGER, None if current == crowned else current)
    say(f"Version {current} of model '{name}' is @{CHAMPION if current == crowned else CHALLENGER}.")


def _sync_features(study: StudyPaths, settings: Record, versions: list[tuple[str, ...]]) -> None:
    from speechgrade.core import tables
    from speechgrade.core.cache import Cache
    from speechgrade.stages.examples import Examples

    index = {table["version"]: study.features / table["file"] for table in read_record(study.feature_index)["tables"]}
    with Cache(study.workspace.cache) as cache:
        for version, path in index.items():
            tables.restore(path, version, cache)
    latest = {visit["patient"]: visit for visit in read_record(study.visits)["visits"] if not visit["missing"]}
    online = [each for each in versions if set(each) <= index.keys()]
    Examples(study, list(latest.values())).materialise(online, settings["tasks"], settings["aggregation"])
