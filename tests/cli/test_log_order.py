def test_output_held_back_as_the_start_of_a_secret_comes_before_the_verdict(project):
    project.registry('[lanes.a]\nsecrets = ["KEY"]\nrun = "printf \'last secret-\'; exit 1"')
    project.run("all", env={"KEY": "secret-value-1"}, code=1)
    assert project.log("a") == "last secret-\n[dockerlanes] failed: exit 1\n"
