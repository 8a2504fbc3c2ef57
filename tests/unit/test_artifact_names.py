from dockerlanes.backends.artifacts import deliver
from dockerlanes.secrets.masking.masker import Masker


def test_no_stored_name_makes_github_refuse_the_upload(tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    (source / "12:30").mkdir(parents=True)
    (source / '12:30/a"<>|*?\r\né.png').write_text("picture")
    (source / "latest").symlink_to('12:30/a"<>|*?\r\né.png')
    (source / "user:hunter2-secret").write_text("named")
    deliver(source, target, Masker(["user:hunter2-secret"]), print)
    assert (target / "12%3A30/a%22%3C%3E%7C%2A%3F%0D%0Aé.png").read_text() == "picture"
    assert (target / "latest").read_text() == "picture"
    assert len(names := [each.name for each in target.rglob("*")]) == 4
    assert not [name for name in names if "hunter2" in name or set(name) & set('":<>|*?\r\n')]
