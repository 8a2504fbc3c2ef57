import pytest

from dockerlanes.secrets.access import Access
from dockerlanes.selection.by_name import by_name
from dockerlanes.util.errors import InputError
from support.login_folder import check_login_folder


def test_a_providers_folder_is_copied_and_masked(project):
    check_login_folder(project)


def test_an_empty_folder_is_no_credential_and_the_whole_home_is_refused(project, monkeypatch):
    project.write(".chat/empty")
    monkeypatch.setenv("HOME", str(project.root))
    text = 'providers.chat.credentials = ["%s"]\nlanes.a = { providers = ["chat"], run = "true" }'
    project.registry(text % "~/.chat")
    registry = project.load()
    assert Access(registry, {}).missing(registry.lanes["a"]) == ["~/.chat"]
    project.registry(text % "~/./")
    with pytest.raises(InputError, match="~/PATH"):
        project.load()


def test_a_provider_selects_its_lanes(project):
    project.registry("""
        providers = { chat = {}, idle = {} }
        lanes.a = { providers = ["chat"], run = "true" }
        lanes.b = { providers = ["chat"], run = "true", manual = true }
        lanes.c.run = "true"
        """)
    registry = project.load()
    assert [lane.name for lane in by_name(registry, ["live:chat"])] == ["a"]
    assert [lane.name for lane in by_name(registry, [], ["live:chat"])] == ["c"]
    for word, message in (("live:chta", "did you mean 'live:chat'"), ("live:idle", "selects no lane")):
        with pytest.raises(InputError, match=message):
            by_name(registry, [word])


def test_a_lane_that_inherits_nothing_gets_what_it_names(project):
    project.registry("""
        [lanes.a]
        inherit-env = false
        optional-env = ["NAMED"]
        prepare = 'echo "${STRAY-none}"'
        run = 'echo "${STRAY-none} $NAMED $TZ"'
        cleanup = 'echo "${STRAY-none}"'
        [lanes.b]
        run = 'echo $STRAY'
        """)
    project.run("all", env={"STRAY": "stray", "NAMED": "named", "TZ": "UTC"})
    assert (project.log("a"), project.log("b")) == ("none\nnone named UTC\nnone\n", "stray\n")
    project.registry('lanes.a = { image = "busybox:1", run = "true", inherit-env = false }')
    with pytest.raises(InputError, match="a container inherits nothing"):
        project.load()


def test_which_takes_part_of_a_name_but_not_for_a_file_that_exists(project):
    for path in ("t/login.sh", "t/login.sh.old", "u/Login_two.sh", "login"):
        project.write(path)
    project.registry(
        'lanes.a = { run = "true", files = ["t/*.sh"] }\nlanes.b = { run = "true", files = ["u/*"] }'
    )
    assert project.run("which", "LOG").out == "t/login.sh: a\nu/Login_two.sh: b\n"
    assert not project.run("which", "login", code=1).out
    assert "nor part of" in project.run("which", "nothing", code=2).err
