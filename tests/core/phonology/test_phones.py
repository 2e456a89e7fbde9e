import pytest

from speechgrade.core.phonology import phones
from speechgrade.core.phonology.phones import CONTRASTS, ENGLISH, from_arpabet, is_arpabet, sides


def named(label, english=False):
    return {name: side for name, side in zip(CONTRASTS, sides(label, english=english), strict=True) if side}


@pytest.mark.parametrize("english", [True, False])
@pytest.mark.parametrize(
    ("marked", "plain"), [("pʰ", "p"), ("iː", "i"), ("t͡ʃ", "tʃ"), ("ʧ", "tʃ"), ("g", "ɡ"), ("u˥˩", "u")]
)
def test_a_phone_is_matched_on_its_base(marked, plain, english):
    assert named(marked, english) == named(plain, english) != {}


def test_derived_classes_give_every_english_consonant_and_vowel_the_tables_side():
    for contrast, (plus, minus) in ENGLISH.items():
        for side, members in ((1, plus), (-1, minus)):
            assert {phone: named(phone).get(contrast) for phone in members.split()} == dict.fromkeys(
                members.split(), side
            )


def test_phones_that_english_lacks():
    assert named("ɲ") == {"nasal": 1, "voicing": 1, "strident": -1, "sonorant": 1, "manner": 1}
    assert named("ʈʂʰ") == {"voicing": -1, "strident": 1, "sonorant": -1}
    assert named("x") == {"voicing": -1, "sonorant": -1, "manner": -1}
    assert named("y") == {"high": 1, "low": -1, "back": -1, "round": 1}
    assert named("tt") == named("t")
    assert named("aj") == named("aj", english=True) == {}
    assert sides("@", english=False) is sides("S", english=True) is None


def test_arpabet():
    assert [from_arpabet(label) for label in ("AH0", "AH1", "ng", "Y", "R")] == ["ə", "ʌ", "ŋ", "j", "ɹ"]
    assert all(sides(phone, english=True) is not None for phone in phones.ARPABET.values())
    assert sides(from_arpabet("PT"), english=True) is None
    assert [is_arpabet(labels.split()) for labels in ("dh ih s", "N OW", "n ow", "s i")] == [True, True, False, False]
