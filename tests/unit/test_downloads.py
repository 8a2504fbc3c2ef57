import io
import shutil
import stat
import zipfile
from types import SimpleNamespace

import pytest

from dockerlanes.store.downloads import unpack
from dockerlanes.util.errors import InputError
from support.github import files_of, zipped


def test_an_artifact_makes_only_plain_files_in_its_own_folder(tmp_path):
    link = zipfile.ZipInfo("a.log")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    files = {"../above": "1", str(tmp_path / "absolute"): "2", link: "../above"}
    unpack("run", io.BytesIO(zipped(files)), tmp_path / "1")
    assert [path.name for path in tmp_path.iterdir()] == ["1"]
    assert sorted(files_of(tmp_path).values()) == [b"../above", b"1", b"2"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped({"a": "text"})[:-9], "cannot be unpacked"),
        (zipped({"a": "", "a/b": ""}), "cannot be unpacked"),
        (zipped({"a": bytes(2000)}), "free disk space"),
    ],
    ids=["cut short", "a file as a folder", "too large"],
)
def test_a_bad_artifact_leaves_nothing(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=3000))
    with pytest.raises(InputError, match=message):
        unpack("run", io.BytesIO(content), tmp_path / "1")
    assert not list(tmp_path.iterdir())
