"""Saves figures as SVG and PDF, and gives a page the letters that a reader's own fonts may lack."""

import base64
import io
import re
import warnings
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

import matplotlib as mpl
from fontTools import subset
from fontTools.ttLib import TTFont
from matplotlib import font_manager, style
from matplotlib.figure import Figure
from noto_cjk_sans_otc import FONT_PATH

# Chinese, Japanese and Korean. The collection's third face has the simplified Chinese forms.
CJK = re.compile("[\u1100-\u11ff\u2e80-\ud7af\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]")
CJK_FAMILY, CJK_FACE = "Noto Sans CJK SC", 2
WARNING_COLOUR = "#9a3412"
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "speechgrade",
    "text.parse_math": False,
    "font.size": 9,
    "font.family": ["DejaVu Sans", CJK_FAMILY, "sans-serif"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def save_all(makers: Mapping[str, Callable[[], Figure]], folder: Path, *, synthetic: bool) -> dict[str, str]:
    """Write each figure to `folder`. Returns them by name, as SVG for a page."""
    drawn = {}
    for name, make in makers.items():
        files = draw(make, synthetic=synthetic)
        for suffix, content in files.items():
            (folder / f"{name}{suffix}").write_bytes(content)
        drawn[name] = files[".svg"][files[".svg"].index(b"<svg") :].decode()
    return drawn


def draw(make: Callable[[], Figure], *, synthetic: bool = False) -> dict[str, bytes]:
    """A figure's files, by suffix."""
    _add_font()
    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = make()
        if synthetic:
            figure.suptitle("Synthetic data", color=WARNING_COLOUR, fontsize=8)
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
        figure.set_layout_engine("none")
        # Journals ask for TrueType. matplotlib labels this CJK font's outlines wrongly as that, so it gets Type 3.
        with mpl.rc_context({"pdf.fonttype": 3 if CJK.search(svg.getvalue().decode()) else 42}):
            figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    return {".svg": svg.getvalue(), ".pdf": pdf.getvalue()}


def embedded_font(text: str) -> str | None:
    """A data URL of a font with the CJK letters of `text`, if it has any."""
    if not (letters := "".join(set(CJK.findall(text)))):
        return None
    with TTFont(str(FONT_PATH), fontNumber=CJK_FACE, lazy=True, recalcTimestamp=False) as font:
        cutter = subset.Subsetter(subset.Options(layout_features=[], hinting=False))
        cutter.populate(text=letters)
        cutter.subset(font)
        font.save(file := io.BytesIO())
    return f"data:font/otf;base64,{base64.b64encode(file.getvalue()).decode()}"


@cache
def _add_font() -> None:
    font_manager.fontManager.addfont(str(FONT_PATH))
