"""Great Expectations: runs the suites of manifests and feature tables, and writes their Data Docs."""

import html
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import great_expectations as gx
import great_expectations.expectations as gxe
import pandas as pd
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)

from speechgrade.core.checks import Check
from speechgrade.core.errors import Fault, SpeechgradeError
from speechgrade.core.files import atomic, remove
from speechgrade.core.pages import render
from speechgrade.core.sheets import map_distinct

SCRIPTS_AND_REMOTE_FILES = re.compile(r"<(script|footer)\b.*?</\1>|<(?:link|img)\b[^>]*>", re.DOTALL)
NAME = "manifest"


def run_checks(
    table: pd.DataFrame, checks: Sequence[Check], docs: Path | None = None, *, synthetic: bool = False
) -> list[Fault]:
    """The faults of `table`. Data Docs are written to `docs` whether it passes or not."""
    config = DataContextConfig(
        store_backend_defaults=InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    context = gx.get_context(project_config=config, mode="ephemeral")
    batch = context.data_sources.add_pandas(NAME).add_dataframe_asset(NAME).add_batch_definition_whole_dataframe(NAME)
    # Data Docs put unexpected values into the page as they are. Escaping keeps distinct values distinct.
    checked = pd.DataFrame(
        {name: map_distinct(table[name], html.escape) for name in {c.column for c in checks} & set(table)}
    )
    checked["row"] = table.index
    found: list[list[Fault]] = [[] for _ in checks]
    for name in dict.fromkeys(check.suite for check in checks):
        expectations = [_expectation(check, index) for index, check in enumerate(checks) if check.suite == name]
        suite = context.suites.add(gx.ExpectationSuite(name, expectations))
        outcome = context.validation_definitions.add(gx.ValidationDefinition(name=name, data=batch, suite=suite)).run(
            batch_parameters={"dataframe": checked},
            result_format={"result_format": "COMPLETE", "unexpected_index_column_names": ["row"]},
            run_id=gx.RunIdentifier(NAME),
        )
        for result in outcome.results:
            if not result.success:
                check = checks[index := result.expectation_config.meta["check"]]
                rows = [entry["row"] for entry in result.result.get("unexpected_index_list") or []]
                found[index] = sorted(check.explain(table.loc[rows]))
                # A check that could not be evaluated has no rows to explain, and must not count as passed.
                if not found[index]:
                    raise SpeechgradeError(f"The check '{check.title}' could not be run: {result.exception_info}")
    if docs:
        _write_docs(context, docs, list(zip(checks, found, strict=True)), synthetic)
    return sorted(fault for faults in found for fault in faults)


def _expectation(check: Check, index: int) -> Any:
    common = {"description": check.title, "meta": {"check": index}}
    if check.rule == "has_rows":
        return gxe.ExpectTableRowCountToBeBetween(min_value=1, **common)
    if check.rule == "one_of":
        return gxe.ExpectColumnValuesToBeInSet(
            column=check.column, value_set=[*map(html.escape, check.allowed)], **common
        )
    kinds = {
        "exists": gxe.ExpectColumnToExist,
        "filled": gxe.ExpectColumnValuesToNotBeNull,
        "empty": gxe.ExpectColumnValuesToBeNull,
        "unique": gxe.ExpectColumnValuesToBeUnique,
    }
    return kinds[check.rule](column=check.column, **common)


def _write_docs(context: Any, docs: Path, results: list[tuple[Check, list[Fault]]], synthetic: bool) -> None:
    """These pages name patients, and as rendered they would run scripts from five other sites. So they run none.

    Their index is drawn by one of those scripts, so it is replaced with a list of the checks and their faults.
    """
    with atomic(docs) as draft:
        site = {
            "class_name": "SiteBuilder",
            "show_how_to_buttons": False,
            "store_backend": {"class_name": "TupleFilesystemStoreBackend", "base_directory": str(draft.absolute())},
            "site_index_builder": {"class_name": "DefaultSiteIndexBuilder"},
        }
        context.add_data_docs_site("site", site)
        context.build_data_docs(["site"])
        remove(draft / "static")
        links = {page.parts[-4]: page.relative_to(draft).as_posix() for page in draft.glob("validations/*/*/*/*.html")}
        index = render("data_docs_index.html", results=results, links=links)
        (draft / "index.html").write_text(index, encoding="utf-8")
        head = render("data_docs_head.html", synthetic=synthetic)
        for page in draft.rglob("*.html"):
            text = SCRIPTS_AND_REMOTE_FILES.sub("", page.read_text(encoding="utf-8"))
            page.write_text(text.replace("</head>", f"{head}</head>", 1), encoding="utf-8")
