import pytest

from speechgrade.core.errors import DataError
from speechgrade.core.study import EncoderSettings, Grid, Study
from speechgrade.entry.scaffold import STUDY_TEMPLATE, workspace_files


def edited(tmp_path, old="", new=""):
    text = (workspace_files() / STUDY_TEMPLATE).read_text()
    assert old in text
    (tmp_path / "s.yaml").write_text(text.replace(old, new))
    return Study.read(tmp_path / "s.yaml")


def test_the_template_has_the_papers_grid(tmp_path):
    assert edited(tmp_path).grid == Grid()


def test_labels_stay_text(tmp_path):
    assert edited(tmp_path, "[normal, reduced, poor]", "[no, 007, 1.0, null]").labels == ["no", "007", "1.0", "null"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("layers: search", "layer: search", "encoder: 'layer' is not a setting. Did you mean 'layers'"),
        ("layers: search", "layers: best", "encoder.layers: must be search, final"),
        ("[normal, reduced, poor]", "[normal, Normal]", "labels: give two or more different"),
        ("count: 5", "count: 2", "folds.count"),
        ("C: [0.001,", "C: [nan,", "grid.C.0"),
        ("format: 1", "format: 2", "format"),
        ("labels: [", "labels: [[", "not valid YAML"),
        ("format: 1", "format: 1\nformat: 1", "duplicate"),
    ],
)
def test_mistakes_are_named(tmp_path, old, new, message):
    with pytest.raises(DataError, match=message):
        edited(tmp_path, old, new)


def test_layer_candidates():
    found = [EncoderSettings(layers=layers).candidates(12) for layers in ("search", "final", [-1, 0, 12])]
    assert found == [[2, 4, 6, 8, 10, 12], [12], [0, 12]]
    assert EncoderSettings().candidates(0) == [0]
    with pytest.raises(DataError, match="layer 13"):
        EncoderSettings(layers=[13]).candidates(12)
