"""The manual's examples that need no workspace."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("page", "printed"), [("encoders.md", "(1, 1536)\n(49, 768)\n(2, 768)\n"), ("studies.md", "[0 1 0 1 0 1")]
)
def test_python_examples_run(page, printed, capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    exec(code, {})
    assert capsys.readouterr().out.startswith(printed)
