"""A file that is written again with its old size and time is still the attempt's."""

import io
import os
import tarfile

from dockerlanes.backends import artifacts
from support.project import until


def test_on_the_host_it_is_kept_but_is_no_evidence(project):
    project.registry("""
        [lanes.a]
        artifacts = "out/*"
        junit = "out/junit.xml"
        run = 'cp -p new out/rewritten; chmod 644 out/junit.xml; chmod 600 out/private; ln out/linked link'
    """)
    project.write("out/junit.xml", "<testsuite><testcase name='old'/></testsuite>", 0o644)
    for path in ("new", "out/rewritten", "out/private", "out/linked", "out/untouched"):
        os.utime(last := project.write(path, path[:3], 0o644), (1, 1))
    until(lambda: project.write("clock").stat().st_ctime_ns > last.stat().st_ctime_ns)
    assert "no JUnit report" in project.run("all", code=1).err
    kept = {file.name: file.read_text() for file in project.artifacts("a").glob("out/*")}
    assert (kept.keys() - {"junit.xml"}, kept["rewritten"]) == ({"rewritten"}, "new")


def test_in_an_archive_its_content_tells(tmp_path):
    def archive(**files):
        with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as tar:
            for name, content in files.items():
                entry = tarfile.TarInfo(f"top/{name}")
                entry.size = len(content)
                tar.addfile(entry, io.BytesIO(content))
        data.seek(0)
        return data

    older = artifacts.stamps_in(archive(same=b"old", rewritten=b"old", empty=b""), ".")
    artifacts.unpack(archive(same=b"old", rewritten=b"new", empty=b""), tmp_path, older=older)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"rewritten": "new"}
