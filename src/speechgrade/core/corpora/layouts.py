"""How the field's corpora name their files, and what is public about their speakers."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from speechgrade.core.corpora.folders import Row, audio_files, report_unmatched
from speechgrade.core.corpora.kaldi import read_pairs, read_text
from speechgrade.core.corpora.severity import HEALTHY, Scale
from speechgrade.core.text import tidy


@dataclass(frozen=True)
class Layout:
    language: str
    names: str
    """Matches the end of a file's path, without its suffix. Each named group is a column."""
    aetiology: Mapping[str, str]
    """By the group `kind`."""
    scale: Scale = "severity"
    by_speaker: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    spelled: Mapping[str, Callable[[str], str]] = field(default_factory=dict)
    transcript: Callable[[Path], str] | None = None
    patient_columns: dict[str, list[str]] = field(default_factory=dict)
    """What the corpus's own sheet of patients calls our columns."""


def _torgo_prompt(file: Path) -> str:
    prompt = file.parents[1] / "prompts" / f"{file.stem}.txt"
    return " ".join(read_text(prompt).split()) if prompt.is_file() else ""


def _cdsd_transcript(file: Path) -> str:
    return _cdsd_texts(file.parents[2] / "Text").get(file.stem, "")


@cache
def _cdsd_texts(folder: Path) -> dict[str, str]:
    return {key: text for path in sorted(folder.rglob("*.txt")) for key, text in read_pairs(path).items()}


LAYOUTS = {
    "torgo": Layout(
        "en",
        r"(?P<speaker>(?P<sex>[FM])(?P<kind>C?)\d\d)/Session(?P<session>[\d_]+)/wav_(?P<microphone>\w+)Mic/\d+",
        {"C": HEALTHY, "": "cp"},
        by_speaker={
            "label": dict.fromkeys(["F01", "M01", "M02", "M04"], "severe")
            | {"M05": "moderate", "F03": "moderate", "F04": "mild", "M03": "mild"}
        },
        transcript=_torgo_prompt,
    ),
    "ua-speech": Layout(
        "en",
        r"(?P<speaker>(?P<kind>C?)(?P<sex>[FM])\d\d)_(?P<block>B\d)_(?P<prompt>[A-Z]+\d*)_(?P<microphone>M\d)",
        {"C": HEALTHY, "": "cp"},
        "intelligibility",
        {
            "score": {"M04": 2, "F03": 6, "M12": 7.4, "M01": 15, "M07": 28, "F02": 29, "M16": 43, "M05": 58}
            | {"M11": 62, "F04": 62, "M09": 86, "M14": 90.4, "M08": 93, "M10": 93, "F05": 95}
        },
    ),
    "easycall": Layout(
        "it",
        r"(?P<speaker>(?P<sex>[fm])(?P<kind>c?)\d\d)_(?P<session>\d+)_(?P<transcript>[^/]+)",
        {"C": HEALTHY, "": "dysarthria"},
        spelled={"transcript": lambda text: text.replace("_", " "), "speaker": str.lower},
    ),
    "copas": Layout(
        "nl",
        r"(?P<test>[^/]+)/(?P<speaker>(?P<kind>[A-Z])\d+)_(?P<prompt>[^/]+)",
        {"N": HEALTHY, "D": "dysarthria", "H": "hearing", "L": "laryngectomy", "C": "cleft"}
        | {"A": "articulation", "V": "voice", "G": "glossectomy"},
        "intelligibility",
        spelled={"speaker": str.upper},
    ),
    "neurovoz": Layout("es", r"(?P<kind>HC|PD)_(?P<task>[^/]+)_(?P<speaker>\d{4})", {"HC": HEALTHY, "PD": "pd"}),
    "mdsc": Layout(
        "zh",
        r"(?P<split>train|dev|test)/(?:\w+/)?wav/(?P<speaker>(?P<kind>[CD])(?P<sex>[FM])\d{4})/[^/]+",
        {"C": HEALTHY, "D": "cp"},
        spelled={"split": lambda name: name.replace("dev", "validation")},
    ),
    "cdsd": Layout("zh", r"(?P<part>1h|10h)/Audio/(?P<speaker>[^/]+)/[^/]+", {"": "cp"}, transcript=_cdsd_transcript),
    "pc-gita": Layout(
        "es",
        r"(?P<speaker>AVPEPUDEA(?P<kind>C?)\d{4})[-_ ]?(?P<task>[^/]+)",
        {"C": HEALTHY, "": "pd"},
        spelled={"task": lambda name: name.lower().replace("precupado", "preocupado"), "speaker": str.upper},
    ),
    "voc-als": Layout(
        "it",
        r"(?P<speaker>(?P<kind>CT|PZ)\d+)_(?P<task>[^/]+)",
        {"CT": HEALTHY, "PZ": "als"},
        {"4": "control", "3": "mild", "2": "moderate", "1": "severe"},
        patient_columns={"speaker": ["ID"], "age": ["Age (years)"], "score": ["ALSFRS-R_SpeechSubscore"]},
    ),
}


def from_layout(folder: Path, name: str) -> list[Row]:
    layout, rows, unmatched = LAYOUTS[name], [], []
    names = re.compile(rf"(?:^|/)(?:{layout.names})\.\w+$", re.IGNORECASE)
    for relative in audio_files(folder):
        # The whole path, since the user may have named one speaker's own folder.
        if not (match := names.search((file := folder / relative).as_posix())):
            unmatched.append(relative)
            continue
        row = {key: layout.spelled.get(key, str)(tidy(cell)) for key, cell in match.groupdict().items()}
        row |= {"aetiology": layout.aetiology.get(row.pop("kind", "").upper(), "other"), "language": layout.language}
        row |= {key: str(values.get(row["speaker"].upper(), "")) for key, values in layout.by_speaker.items()}
        rows.append({"path": str(file), **row} | ({"transcript": layout.transcript(file)} if layout.transcript else {}))
    report_unmatched(folder, rows, unmatched, f"in {name}")
    return rows
