import shutil

from speechgrade.core.ledger import Ledger, describe_look


def look(lock, *patients, key=b"key"):
    return describe_look("study", lock, str(patients), patients, key)


def test_looks_are_counted_per_patient(tmp_path):
    ledger = Ledger(tmp_path / "git", tmp_path / "mirror")
    for each in (look("m1", "A"), look("m1", "A"), look("m1", "A", "B"), look("m2", "A", "C"), look("m3", "D")):
        ledger.enter(each)
    assert len(list(ledger.folder.iterdir())) == 4
    assert [ledger.most_looks(look("any", *patients)) for patients in ("A", "B", "AD", "E")] == [2, 1, 2, 0]


def test_a_checkout_takes_no_look_back(tmp_path):
    ledger = Ledger(tmp_path / "git", tmp_path / "mirror")
    ledger.enter(look("m1", "A"))
    shutil.rmtree(ledger.folder)
    ledger.enter(look("m2", "A"))
    assert ledger.most_looks(look("m2", "A")) == 2


def test_a_patients_mark_cannot_be_made_without_the_key():
    assert look("m", "A")["patients"] != look("m", "A", key=b"other")["patients"]
