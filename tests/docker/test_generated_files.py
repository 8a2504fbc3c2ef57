"""A lane tests the tracked files that its build or its prerequisite has just generated."""


def test_a_regenerated_tracked_file_is_not_copied_stale(project, busybox):
    project.registry(f"""
        settings.fail-fast = false
        packages.app = {{ build = 'cp src out/built; cp src "$PACKAGE_OUT"', inputs = ["src"] }}
        templates.t = {{ image = "{busybox}", copy = ["out"] }}
        [lanes]
        gen.run = "cp src out/generated"
        after-lane = {{ extends = "t", needs = ["gen"], run = "sh out/generated" }}
        after-build = {{ extends = "t", needs = ["app"], run = "sh out/built" }}
    """)
    for path in ("src", "out/built", "out/generated"):
        project.write(path, "true")
    project.commit()
    project.write("src", "exit 7")
    project.run("all", code=1)
    lanes = project.lanes()
    for name, path in (("after-lane", "out/generated"), ("after-build", "out/built")):
        assert lanes[name]["status"] == 7
        assert path in lanes[name]["changedFiles"]
