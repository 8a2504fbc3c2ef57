"""When a lane that is up is out of date."""

from dockerlanes.inputs.up_inputs import changed, measure


def test_the_lanes_that_its_services_need_count_and_its_own_do_not(project):
    project.registry("""
        lanes.dump = { image = "base", copy = ["schema"], run = "true" }
        lanes.tool = { image = "base", copy = ["tool"], run = "true" }
        lanes.api = { needs = "tool", run = "true", services.db = { image = "base", needs = "dump" } }
    """)

    def measured(**files):
        for path, text in files.items():
            project.write(path, text)
        registry = project.load()
        return measure(registry, registry.lanes["api"], {}, bool)

    before = measured(schema="1", tool="1")
    assert changed(before, measured(schema="2", tool="2")) == ["the files of the lane dump"]
