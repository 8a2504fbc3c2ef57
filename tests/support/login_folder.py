"""A lane whose provider names a folder, for every runner."""

OLD, LINKED, NEW = "old-Zq81xWv72Lp93Km64", "Hd40sTb55Ye18Rc09Ng", "new-Fj27uAo36Ci45Ew90"


def check_login_folder(project, lane_keys=""):
    project.write("user/.chat/deep/login.json", f'{{"token": "{OLD}"}}')
    project.write("user/.chat/version", "7")
    real = project.write("user/vault/key", LINKED)
    (project.root / "user/.chat/key").symlink_to(real)
    # The state's link must not carry the login into the folder that it leads to.
    project.write("outside/kept", "kept")
    (project.root / "state/.chat").mkdir(parents=True)
    (project.root / "state/.chat/deep").symlink_to(project.root / "outside")
    project.write(
        "scenarios/login.toml",
        f"""
        providers.chat.credentials = [["CHAT_KEY", "~/.chat/"]]
        states.s.home = "state"
        [lanes.chat]
        providers = ["chat"]
        state = "s"
        {lane_keys}
        run = '''
        cd ~/.chat; cat deep/login.json key version; echo
        echo changed > key; printf %s-%s new {NEW[4:]} | tee deep/refreshed; echo '''
        """,
    )
    project.run("run", "live:chat", env={"HOME": str(project.root / "user")})
    assert project.log("chat").split()[-2:] == ['"***"}***7', "***"], project.log("chat")
    assert real.read_text() == LINKED
    assert [path.name for path in (project.root / "outside").iterdir()] == ["kept"]
