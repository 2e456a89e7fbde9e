import numpy as np
import pytest

from speechgrade.core import audio
from speechgrade.core.audio import WHOLE, Segment
from speechgrade.core.errors import DataError
from speechgrade.core.phonology.alignment import align_english, read_textgrid


@pytest.fixture
def grids(real_data):
    return real_data / "textgrids"


@pytest.mark.parametrize(
    ("name", "speaker", "start", "english"),
    [
        ("acoustic_corpus", "", "ð ɪ s", True),
        ("bobby_phones_elan", "", "b ɑ b i", True),
        ("fave_test", "gary salvi", "æ s p", True),
        ("fave_test", "Interviewer", "m ɝ d", True),
        ("maus_test", "", "æ s p ɝ ɪ n p", True),
        ("mfa_test", "", "æ s p", True),
        ("mfa_michael", "", "m ɑ n tʲ", False),
        ("mary_longfile", "", "m ə r i", False),
    ],
)
def test_textgrids_as_aligners_write_them(grids, name, speaker, start, english):
    found = read_textgrid(grids / f"{name}.TextGrid", speaker, WHOLE)
    assert (" ".join(phone.ipa for phone in found.phones)[: len(start)], found.english) == (start, english)


def test_the_short_form_a_byte_order_mark_and_a_segment(grids, tmp_path):
    whole = read_textgrid(grids / "mary.TextGrid", "", WHOLE).phones
    (tmp_path / "bom").write_bytes(b"\xef\xbb\xbf" + (grids / "mary.TextGrid").read_bytes())
    assert read_textgrid(tmp_path / "bom", "", WHOLE).phones == whole
    assert [p.ipa for p in read_textgrid(grids / "mary_longfile.TextGrid", "", WHOLE).phones] == [p.ipa for p in whole]
    part = read_textgrid(grids / "mary.TextGrid", "", Segment(whole[2].start, whole[4].end)).phones
    assert ([p.ipa for p in part], part[0].start) == ([p.ipa for p in whole[2:5]], 0)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fave_test.TextGrid", "no one tier named 'P1 - phones'. It has: Gary Salvi - phone"),
        ("bobby_words_with_newlines.TextGrid", "no one tier named 'phones'"),
        ("vietnamese.TextGrid", "It has: talker"),
        ("LICENSE-mfa", "is not a TextGrid"),
        ("mfa_michael.flac", "neither UTF-8 nor UTF-16"),
        ("absent", "cannot be read"),
    ],
)
def test_what_cannot_be_used_says_why(grids, name, message):
    with pytest.raises(DataError, match=message):
        read_textgrid(grids / name, "P1", WHOLE)


def test_english_is_aligned_as_mfa_aligns_it_whatever_came_before(grids):
    speech, theirs = audio.load(grids / "mfa_michael.flac"), read_textgrid(grids / "mfa_michael.TextGrid", "", WHOLE)
    ours = align_english(speech, "Montreal, forced a liner!")
    starts = [{p.ipa: p.start for p in each.phones if p.ipa in ("m", "f", "s")} for each in (ours, theirs)]
    assert starts[0] == pytest.approx(starts[1], abs=0.06)
    assert "does not fit" in align_english(speech[:1600], "far too many words for a tenth of a second")
    assert "'zzyx' is not in" in align_english(speech, "zzyx")
    align_english(np.random.default_rng(0).normal(size=16000), "no")
    assert align_english(speech, "montreal forced a liner") == ours
