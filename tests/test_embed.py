import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import make_patients, write_rows, write_sound

from speechgrade import Encoder
from speechgrade.core import audio

CACHE = ".speechgrade/cache/cache.sqlite"


@pytest.fixture
def rows(tmp_path):
    return make_patients(tmp_path, [5, 1, 3, 2])


@pytest.fixture
def embed(cli, tmp_path, tiny_encoder):
    """Gives the table's bytes, and how many recordings were computed."""

    def run(rows, *options):
        manifest = write_rows(tmp_path / "m.csv", rows)
        status, _, errors = cli("embed", manifest, "--encoder", tiny_encoder, "--out", "t.parquet", *options)
        assert status == 0, errors
        return (tmp_path / "t.parquet").read_bytes(), int(errors.partition("Embedded ")[2].split()[0])

    return run


def test_the_table_is_in_manifest_order_and_names_its_version(embed, rows, tmp_path, tiny_encoder):
    rows.append(rows[0] | {"speaker": "007"})
    embed(rows, "--layer", 2)
    table, encoder = pd.read_parquet(tmp_path / "t.parquet"), Encoder(tiny_encoder, 2)
    assert table.columns.tolist() == ["path", "speaker", "embedding"]
    assert table[["path", "speaker"]].to_numpy().tolist() == [[row["path"], row["speaker"]] for row in rows]
    np.testing.assert_array_equal(
        np.stack(table["embedding"]), encoder.embed(audio.load(tmp_path / p) for p in table["path"])
    )
    about = json.loads(pq.read_schema(tmp_path / "t.parquet").metadata[b"speechgrade"])
    assert about["feature_version"] == encoder.specs[0].version


def test_only_new_or_changed_audio_is_computed(embed, rows, tmp_path):
    assert embed(rows[:6])[1] == 6
    table, computed = embed(rows)
    assert computed == 2
    assert embed(rows, "--cache", "elsewhere") == (table, 8)
    (tmp_path / rows[0]["path"]).rename(tmp_path / "renamed.wav")
    rows[0] |= {"path": "renamed.wav", "label": "changed"}
    table, computed = embed(rows)
    assert computed == 0
    # Edited in place, to the same size, with its modification time put back.
    before = (edited := tmp_path / rows[1]["path"]).stat()
    edited.write_bytes(edited.read_bytes()[:-2000] + bytes(2000))
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    changed, computed = embed(rows)
    assert (computed, changed == table) == (1, False)
    assert embed(rows, "--precision", "fast")[1] == 8


def test_unchanged_files_are_not_opened_again(embed, rows):
    embed(rows)
    opened, watching = [], [True]
    sys.addaudithook(lambda event, details: watching and event == "open" and opened.append(str(details[0])))
    embed(rows)
    watching.clear()
    assert any(path.endswith("m.csv") for path in opened)
    assert not any(path.endswith(".wav") for path in opened)


def test_a_damaged_row_is_computed_again_and_a_damaged_cache_is_named(embed, cli, rows, tmp_path):
    table, _ = embed(rows)
    with closing(sqlite3.connect(tmp_path / CACHE)) as db, db:
        db.execute("UPDATE embeddings SET vector = zeroblob(length(vector)) WHERE rowid = 3")
    assert embed(rows) == (table, 1)
    (tmp_path / CACHE).write_bytes(b"rubbish" * 999)
    status, _, errors = cli("embed", "m.csv", "--encoder", "log-mel", "--out", "t.parquet")
    assert (status, "only a cache: delete it" in errors) == (1, True)


def test_bad_rows_are_all_listed_and_no_table_is_written(cli, rows, tmp_path):
    rows[1]["path"] = "absent.wav"
    write_sound(tmp_path / rows[4]["path"], seconds=0.03)
    status, _, errors = cli("embed", write_rows(tmp_path / "m.csv", rows), "--encoder", "log-mel", "--out", "t.parquet")
    assert status == 1
    assert "row 3: absent.wav does not exist" in errors
    assert "row 6: audio/PLANTED003/0.wav is too short" in errors
    assert not list(tmp_path.glob("*parquet*"))


@pytest.mark.integration
def test_a_kill_or_a_full_disk_keeps_finished_work_and_two_writers_finish_it(embed, tmp_path, tiny_encoder):
    write_sound(tmp_path / "long.wav", seconds=3)
    rows = [{"path": "long.wav", "speaker": "A", "start": n / 1000, "end": 1 + n / 500} for n in range(900)]
    expected, _ = embed(rows, "--cache", "undisturbed")

    def start(out, prelude=""):
        # Commits come sooner than by default, so that this short job has several.
        code = f"import speechgrade.core.extraction as e; e.COMMIT_ROWS = 50; {prelude}import speechgrade.__main__"
        arguments = ["embed", "m.csv", "--encoder", tiny_encoder, "--out", out]
        return subprocess.Popen([sys.executable, "-B", "-c", code, *arguments], stderr=subprocess.PIPE, text=True)

    def stored():
        with closing(sqlite3.connect(tmp_path / CACHE, timeout=60)) as db:
            return db.execute("SELECT count(*) FROM embeddings").fetchone()[0]

    full = start("full.parquet", "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (450_000,) * 2); ")
    errors = full.communicate()[1]
    assert (full.returncode, "cannot be written" in errors, "Traceback" in errors) == (1, True, False)
    kept = stored()
    assert kept > 0
    with start("killed.parquet") as killed:
        while stored() == kept and killed.poll() is None:
            time.sleep(0.01)
        killed.kill()
    assert kept < stored() < len(rows)
    for writer in [start("a.parquet"), start("b.parquet")]:
        writer.communicate()
    tables = {path.name: path.read_bytes() for path in tmp_path.glob("*.parquet")}
    assert tables == dict.fromkeys(["t.parquet", "a.parquet", "b.parquet"], expected)
