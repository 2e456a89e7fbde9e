"""The manual's examples that need no workspace."""

import re
from pathlib import Path

import pytest

from speechgrade.core.corpora.registry import Registry
from speechgrade.core.study import Study

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("page", "printed"), [("encoders.md", "(1, 1536)\n(49, 768)\n(2, 768)\n"), ("studies.md", "[0 1 0 1 0 1")]
)
def test_python_examples_run(page, printed, capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    exec(code, {})
    assert capsys.readouterr().out.startswith(printed)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text()):
            text = (page.parent / file if file else page).read_text(errors="ignore")
            headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_settings_examples_are_valid(tmp_path):
    def example(page):
        return re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[0]

    (path := tmp_path / "example.yaml").write_text(example("corpora.md"))
    assert Registry.read(path).corpora["clinic"].scale["4"] == "severe"
    path.write_text((ROOT / "pipelines/cleft.yaml").read_text().partition("\narms:")[0] + "\n" + example("studies.md"))
    assert Study.read(path).plans["forest"].recipe.grid["trees"] == [100]
