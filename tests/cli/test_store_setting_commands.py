def test_a_moved_store_serves_every_command_and_leaves_the_checkout_alone(project, tmp_path):
    project.registry("""
        packages.app.build = 'touch "$PACKAGE_OUT/app"'
        lanes.a = { needs = "app", cache = "c", run = 'echo said; test -n "$FIXED"' }
    """)
    store = tmp_path / "store"
    failed = project.run("all", "--store", store, "--run-id", "first", code=1)
    assert f"dockerlanes rerun first --store {store}" in failed.err
    project.env["DOCKERLANES_STORE"] = str(store)
    assert "said" in project.run("logs", "a").out
    project.run("rerun", env={"FIXED": "1"})
    assert (store / "lane-timings.json").is_file()
    assert [path.name for path in project.root.iterdir()] == ["scenarios"]
    project.run("clean", "--all")
    assert not [*store.glob("[!.]*"), *store.rglob("app")]
