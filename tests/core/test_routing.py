import pytest

from speechgrade import DataError
from speechgrade.core.routing import Entry, route

ENTRIES = [Entry("d-cp", "d", "cp", "1"), Entry("d-pd", "d", "pd", None), Entry("cleft", "cleft", "", "2")]


def test_a_patient_gets_their_own_aetiologys_model_or_none():
    assert [route(ENTRIES, *asked).name for asked in (("d", " CP"), ("d", "pd"), ("cleft", ""))] == [
        "d-cp",
        "d-pd",
        "cleft",
    ]
    assert route(ENTRIES[:2], "", "cp").name == "d-cp"
    for entries, study, aetiology, message in (
        (ENTRIES, "", "cp", "Name the study"),
        (ENTRIES, "clef", "", "Did you mean 'cleft'"),
        (ENTRIES, "d", "als", "no other stands in"),
        (ENTRIES[:1], "d", "", "give the patient's: cp"),
    ):
        with pytest.raises(DataError, match=message):
            route(entries, study, aetiology)
