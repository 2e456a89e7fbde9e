"""Phone labels as IPA base phones, and the side that each takes in the nine contrasts."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any

CONSONANT_CONTRASTS = ("nasal", "voicing", "strident", "sonorant", "manner")
CONTRASTS = (*CONSONANT_CONTRASTS, "high", "low", "back", "round")
Sides = tuple[int, ...]
"""For each contrast: 1 for its positive class, -1 for its negative, and 0 for neither."""

SILENCES = {
    "",
    "sil",
    "sp",
    "spn",
    "pau",
    "<p:>",
    "<p>",
    "<sil>",
    "<nib>",
    "<usb>",
    "{ns}",
    "{sl}",
    "#",
    "+nsn+",
    "+spn+",
}


def _pairs(text: str) -> dict[str, str]:
    return dict(pair.split(":") for pair in text.split())


# The classes of Muller and colleagues' English profile: positive, then negative.
ENGLISH = {
    "nasal": ("m n ŋ", "p b t d k ɡ"),
    "voicing": ("b d ɡ v z ʒ ð m n l ɹ j w", "p t k f s ʃ θ h"),
    "strident": ("s z ʃ ʒ f v tʃ dʒ", "p t k b d ɡ m n l ɹ"),
    "sonorant": ("m n ŋ l ɹ j w", "p b t d k ɡ f v s z ʃ ʒ"),
    "manner": ("p b t d k ɡ m n ŋ", "f v s z ʃ ʒ θ ð h"),
    "high": ("i ɪ u ʊ", "ɑ æ ɛ ɔ ə ʌ"),
    "low": ("ɑ æ", "i ɪ u ʊ ə ɛ"),
    "back": ("u ʊ ɔ ɑ ʌ", "i ɪ ɛ æ"),
    "round": ("u ʊ ɔ", "i ɪ ɛ ɑ æ ə ʌ"),
}
ENGLISH_ALLOPHONES = _pairs("r:ɹ c:k ɟ:ɡ ɲ:n ɱ:m ʎ:l ç:h ʉ:u ɐ:ʌ")
ARPABET_VOWELS = _pairs("AA:ɑ AE:æ AH:ʌ AH0:ə AX:ə AO:ɔ AW:aʊ AY:aɪ EH:ɛ ER:ɝ EY:eɪ IH:ɪ IY:i OW:oʊ OY:ɔɪ UH:ʊ UW:u")
ARPABET = ARPABET_VOWELS | _pairs("CH:tʃ DH:ð DX:ɾ G:ɡ HH:h JH:dʒ NG:ŋ R:ɹ SH:ʃ TH:θ Y:j ZH:ʒ")
ARPABET |= {letter: letter.lower() for letter in "BDFKLMNPSTVWZ"}
LETTERS = str.maketrans(_pairs("g:ɡ ɫ:l ʧ:tʃ ʤ:dʒ ʦ:ts ʣ:dz ʨ:tɕ ʥ:dʑ ɚ:əɹ ɝ:ɜɹ"))


def is_arpabet(labels: Sequence[str]) -> bool:
    """Some aligners write it in small letters, where `aw` and `ow` could also be IPA."""
    vowels = (label for label in labels if label.upper().rstrip("012") in ARPABET_VOWELS and label not in ("aw", "ow"))
    return all(label.isascii() for label in labels) and any(vowels)


def from_arpabet(label: str) -> str:
    """A label that is not ARPAbet comes back as one that is not IPA either."""
    return ARPABET.get(label.upper()) or ARPABET.get(label.upper().rstrip("012")) or f"[{label}]"


def base_phone(label: str) -> str:
    """Without length, stress, tone, aspiration and other marks.

    >>> [base_phone(label) for label in ("pʰ", "iː", "t͡ʃ", "ˈã", "a˧˥", "ç", "g")]
    ['p', 'i', 'tʃ', 'a', 'a', 'ç', 'ɡ']
    """
    letters = unicodedata.normalize("NFD", label).replace("c\u0327", "ç").translate(LETTERS)
    return "".join(c for c in letters if unicodedata.category(c) not in ("Mn", "Lm", "Sk", "Nd") and c != ":")


@cache
def sides(label: str, *, english: bool) -> Sides | None:
    """Of an IPA label. None if it is not one. A diphthong is on no side."""
    phone = base_phone(label)
    if english:
        phone = ENGLISH_ALLOPHONES.get(phone, phone)
        found = tuple((phone in plus.split()) - (phone in minus.split()) for plus, minus in ENGLISH.values())
        if any(found) or phone in map(base_phone, ARPABET.values()):
            return found
    segments = [_features().fts(letter) for letter in phone]
    if not segments or not all(segments):
        return None
    return (0,) * len(CONTRASTS) if english else _derived(phone, segments)


def _derived(phone: str, segments: list[Any]) -> Sides:
    """The English contrasts, for any language, from PanPhon's features."""
    first, last = ({name for name in each.names if each[name] > 0} for each in (segments[0], segments[-1]))
    affricate = len(segments) == 2 and not first & {"son", "cont"} and "cont" in last and "son" not in last
    if (len(segments) > 1 and not affricate and len(set(phone)) > 1) or phone == "ʔ":
        return (0,) * len(CONTRASTS)
    if "syl" in first:
        central = phone in "əɨɘɜɐa"
        back = 0 if central else _side("back" in first, True)
        return (
            *(0,) * len(CONSONANT_CONTRASTS),
            _side("hi" in first, True),
            _side("lo" in first, True),
            back,
            _side("round" in first, True),
        )
    # PanPhon counts the glottal fricatives as sonorants.
    sonorant = "son" in first and phone not in "hɦ"
    plosive, fricative = not (sonorant or affricate or "cont" in first), not sonorant and "cont" in first
    return (
        _side("nas" in first, plosive),
        _side("voi" in first, True),
        _side("strid" in last, plosive or (sonorant and phone not in "jwɥ")),
        _side(sonorant, True),
        _side(plosive or "nas" in first, fricative),
        *(0,) * (len(CONTRASTS) - len(CONSONANT_CONTRASTS)),
    )


def _side(positive: bool, negative: bool) -> int:
    return 1 if positive else -1 if negative else 0


@cache
def _features() -> Any:
    """It takes a second or two to load, and plain English never needs it."""
    from panphon import FeatureTable

    return FeatureTable()
