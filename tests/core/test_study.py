import pytest

from speechgrade.core.errors import DataError
from speechgrade.core.study import EncoderSettings, Study
from speechgrade.entry.scaffold import TEMPLATES, workspace_files


def edited(tmp_path, old="", new=""):
    text = (workspace_files() / TEMPLATES["frozen"]).read_text()
    assert old in text
    (tmp_path / "s.yaml").write_text(text.replace(old, new))
    return Study.read(tmp_path / "s.yaml")


def test_the_template_has_the_papers_six_families_with_sixteen_points_each(tmp_path):
    plans = edited(tmp_path).plans
    six = [plans[name] for name in ("paper", "linear_svm", "rbf_svm", "forest", "neighbours", "mlp")]
    assert [(len(plan.recipe.points), plan.encoder.layers) for plan in six] == [(16, "final")] * 6
    assert len({plan.recipe.classifier for plan in six}) == 6


def test_the_templates_commented_arms_are_valid(tmp_path):
    text = (workspace_files() / TEMPLATES["frozen"]).read_text()
    extra = [line[2:] for line in text.splitlines(keepends=True) if line.startswith("#   ")]
    (tmp_path / "s.yaml").write_text(text + "".join(extra))
    study = Study.read(tmp_path / "s.yaml")
    assert (len(extra), study.encoders[-1].name) == (4, "microsoft/wavlm-base-plus")


def test_an_arm_keeps_the_grid_of_its_model_unless_the_classifier_changes(tmp_path):
    plans = edited(tmp_path, "grid: {}", "grid: {alpha: 5}").plans
    assert (plans["mean_pooling"].recipe.grid["alpha"], len(plans["mlp"].recipe.grid["alpha"])) == ([5], 4)


def test_labels_stay_text(tmp_path):
    assert edited(tmp_path, "[normal, reduced, poor]", "[no, 007, 1.0, null]").labels == ["no", "007", "1.0", "null"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("layers: alternate", "layer: alternate", "encoder: 'layer' is not a setting. Did you mean 'layers'"),
        ("layers: alternate", "layers: best", "encoder.layers: must be alternate, final"),
        ("[normal, reduced, poor]", "[normal, Normal]", "labels: give two or more different"),
        ("count: 5", "count: 2", "folds.count"),
        ("grid: {}", "grid: {alpha: [nan]}", "model.grid.alpha.0"),
        ("grid: {}", "grid: {C: [1]}", "model: the grid of ridge has no 'C'. It has alpha"),
        ("like: paper, classifier: mlp", "like: papr", "arms.mlp: `like` must name an arm above.*Did you mean 'paper'"),
        ("  mlp: {", "  ../mlp: {", "a name is up to 40"),
        ("  mlp: {", "  primary: {", "is not 'primary'"),
        ("classifier: mlp}", "classifier: regression}", "needs the `column` of its score"),
        ("classifier: mlp}", "column: x}", "need both their `column` and `collapse`"),
        ("classifier: mlp}", "column: x, collapse: {a: normal, b: poor}}", "onto all of normal, reduced, poor"),
        ("raters: []", "raters: [a, A]", "two or more different columns"),
        ("permutations: 199", "permutations: 1000000", "less than or equal to 9999"),
        ("format: 1", "format: 2", "format"),
        ("labels: [", "labels: [[", "not valid YAML"),
        ("format: 1", "format: 1\nformat: 1", "duplicate"),
    ],
)
def test_mistakes_are_named(tmp_path, old, new, message):
    with pytest.raises(DataError, match=message):
        edited(tmp_path, old, new)


def test_layer_candidates():
    found = [EncoderSettings(layers=layers).candidates(12) for layers in ("alternate", "final", [-1, 0, 12])]
    assert found == [[2, 4, 6, 8, 10, 12], [12], [0, 12]]
    assert EncoderSettings().candidates(0) == [0]
    with pytest.raises(DataError, match="layer 13"):
        EncoderSettings(layers=[13]).candidates(12)
