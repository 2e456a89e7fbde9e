"""The names that reports and the terminal give things. Standard library only."""

from collections.abc import Iterable

from speechgrade.core.files import Record

METRICS = {"accuracy": "Accuracy", "macro_f1": "Macro-F1", "balanced_accuracy": "Balanced accuracy", "qwk": "QWK"}
SIDES = {"development": "Development", "held_out": "Held out"}
CLASSIFIERS = {
    "ridge": "ridge discriminant",
    "logistic": "logistic regression",
    "linear_svm": "linear SVM",
    "rbf_svm": "RBF SVM",
    "forest": "random forest",
    "neighbours": "k-nearest neighbours",
    "mlp": "multilayer perceptron",
    "ordinal": "ordinal logistic regression",
    "regression": "ridge regression",
    "resnet18": "ResNet18 on log-mel spectrograms",
}
AGGREGATIONS = {"concatenate": "tasks aligned", "mean": "mean of recordings", "shuffle": "tasks shuffled per patient"}


def figure(value: float | None, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}.3f}"


def percent(value: float) -> str:
    """Never rounded to all or nothing.

    >>> percent(0.998), percent(1), percent(0.003)
    ('>99%', '100%', '<1%')
    """
    return ">99%" if 0.995 <= value < 1 else "<1%" if 0 < value <= 0.005 else f"{value:.0%}"


def listed(items: Iterable[object], last: str = "and") -> str:
    *first, final = map(str, items)
    return f"{', '.join(first)} {last} {final}" if first else final


def value(setting: object) -> str:
    return f"{setting:g}" if isinstance(setting, float) else str(setting)


def settings(chosen: Record) -> str:
    return ", ".join(f"{key.replace('_', ' ')} {value(each)}" for key, each in chosen.items())


def layers(offered: list[int], blend: bool) -> str:
    if len(offered) == 1:
        return f"layer {offered[0]}"
    return f"a blend of layers {listed(offered)}" if blend else f"one of layers {listed(offered, 'or')}"
