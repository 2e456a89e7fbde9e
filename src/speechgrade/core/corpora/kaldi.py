"""Rows from a Kaldi data folder."""

from pathlib import Path

from speechgrade.core.corpora.folders import Row
from speechgrade.core.errors import DataError, name_some
from speechgrade.core.text import tidy

BY_SPEAKER = {"spk2score": "score", "spk2gender": "sex", "spk2age": "age"}
BY_UTTERANCE = {"text": "transcript"}


def from_kaldi(folder: Path, audio: Path) -> list[Row]:
    """Relative paths in `wav.scp` start from `audio`."""
    if lacking := [name for name in ("wav.scp", "utt2spk") if not (folder / name).is_file()]:
        raise DataError(f"{folder} is not a Kaldi folder: it has no {' or '.join(lacking)}.")
    files, speakers = read_pairs(folder / "wav.scp"), read_pairs(folder / "utt2spk")
    if commands := [key for key, value in files.items() if value.endswith("|")]:
        raise DataError(
            f"{folder / 'wav.scp'} gives a command for {name_some(commands)}, and speechgrade never runs one. "
            "Put the audio file's own path there: FLAC, MP3 and SPHERE need no conversion."
        )
    if (folder / "segments").is_file():
        segments = {key: value.split() for key, value in read_pairs(folder / "segments").items()}
        if bad := [key for key, parts in segments.items() if len(parts) != 3 or parts[0] not in files]:
            raise DataError(f"{folder / 'segments'} lacks a known recording, a start or an end for {name_some(bad)}.")
    else:
        segments = {key: [key] for key in files}
    if lone := sorted(segments.keys() ^ speakers.keys()):
        raise DataError(f"In {folder}, these utterances have audio or a speaker, but not both: {name_some(lone)}.")
    facts = {name: read_pairs(folder / name) for name in BY_SPEAKER | BY_UTTERANCE if (folder / name).is_file()}
    rows = []
    for key, (recording, *times) in segments.items():
        row = {"path": str(audio / files[recording]), "speaker": tidy(speakers[key]), "utterance": key}
        # An end of -1 is the file's.
        row |= {"start": times[0], "end": "" if times[1].startswith("-1") else times[1]} if times else {}
        for name, values in facts.items():
            value = values.get(speakers[key] if name in BY_SPEAKER else key, "")
            row[(BY_SPEAKER | BY_UTTERANCE)[name]] = "" if value == "N/A" else tidy(value)
        rows.append(row)
    return rows


def read_pairs(path: Path) -> dict[str, str]:
    """Each line is a key, and then its value."""
    pairs: dict[str, str] = {}
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            key, *value = line.strip().split(maxsplit=1)
            if pairs.setdefault(key, "".join(value)) != "".join(value):
                raise DataError(f"{path}, line {number}: {key} was already given another value.")
    return pairs


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text.") from None
