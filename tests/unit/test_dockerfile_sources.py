import pytest

from dockerlanes.inputs.dockerfile_sources import context_sources
from dockerlanes.reuse.contents import Contents
from dockerlanes.reuse.onbuild import is_plain_base


@pytest.mark.parametrize(
    ("text", "sources"),
    [
        ("RUN true", ()),
        ('copy --chown=1:1 a /b*.txt /app/\nADD ["c d", "/e"]', ("a", "b*.txt", "c d")),
        ("COPY a \\\r\n  # why\r\n  b /app\r\n", ("a", "b")),
        ("COPY --from=build /out /\nRUN --mount=type=cache,target=/c true", ()),
        ("COPY / /app", (".",)),
        ("COPY $NAME /app", (".",)),
        ("COPY [a-c].txt /app", (".",)),
        ("COPY x[!a].txt /app", (".",)),
        ("ONBUILD COPY a /app", (".",)),
        ("# syntax=docker/dockerfile:1\nCOPY a /app", ("a",)),
        ("# syntax=other/frontend\nCOPY a /app", (".",)),
        ("RUN --mount=target=/src make", (".",)),
        ("# escape=`\nCOPY a `\n b /", (".",)),
    ],
)
def test_what_a_dockerfile_takes_from_its_context(tmp_path, text, sources):
    (tmp_path / "Dockerfile").write_bytes(b"\xef\xbb\xbf" + f"{text}\nFROM base\n".encode())
    assert context_sources(tmp_path / "Dockerfile") == sources


@pytest.mark.parametrize(
    ("source", "counted"),
    [
        ("needs.txt", {"needs.txt"}),
        ("./NEEDS.txt", {"needs.txt"}),
        ("*.txt", {"needs.txt"}),
        ("src/", {"src/a.py", "src/deep/b.py"}),
        ("s?c/deep", {"src/deep/b.py"}),
        ("src/**/b.py", {"src/a.py", "src/deep/b.py"}),
        ("linked/b.py", {"needs.txt", "src/a.py", "src/deep/b.py"}),
        ("./", {"needs.txt", "src/a.py", "src/deep/b.py"}),
    ],
)
def test_a_contexts_hash_covers_what_its_sources_may_take(tmp_path, source, counted):
    files = ("needs.txt", "src/a.py", "src/deep/b.py")
    (tmp_path / "src/deep").mkdir(parents=True)
    (tmp_path / "linked").symlink_to("src/deep")

    def measured():
        return Contents(tmp_path, ()).context(tmp_path, tmp_path / "Dockerfile", [source])

    for path in files:
        before = measured()
        (tmp_path / path).touch()
        assert (measured() != before) == (path in counted), path


def test_only_some_official_images_are_known_to_have_no_onbuild():
    assert all(map(is_plain_base, ["python", "docker.io/library/node:22-slim", "golang:1.25@sha256:ab"]))
    others = ["python:3-onbuild", "python@sha256:ab", "team/python:3", "python:5000/app", "pythonic"]
    assert not any(map(is_plain_base, others))
