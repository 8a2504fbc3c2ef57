"""Credentials are checked first, handed only to their lanes and never shown."""

import gzip
import json

import pytest

from support.canaries import SPILL, SPILLED, argument_lists, canary, leaks, stored

CHECKED = """
    [providers.chat]
    credentials = [["CHAT_KEY", "CHAT_TOKEN"], "CHAT_ORG"]
    [providers.mail]
    credentials = ["MAIL_KEY"]
    [packages.app]
    build = 'touch built "$PACKAGE_OUT/app"'
    [lanes.chat]
    providers = ["chat"]
    run = "true"
    [lanes.mail]
    providers = ["mail"]
    run = "true"
    [lanes.offline]
    needs = ["app"]
    run = "true"
    [lanes.deploy]
    manual = true
    required-env = ["REGION"]
    secrets = ["DEPLOY_KEY"]
    run = "true"
"""


def test_what_is_missing_is_named_before_any_build(project):
    project.registry(CHECKED)
    project.env |= {"CHAT_ORG": canary("org"), "MAIL_KEY": " ", "DEPLOY_KEY": ""}
    plan = project.run("plan", "chat", "mail", "deploy", "--json")
    assert plan.json["credentials"] == ["chat", "mail"]
    assert plan.json["missingEnv"] == ["CHAT_KEY", "CHAT_TOKEN", "DEPLOY_KEY", "MAIL_KEY", "REGION"]

    lines = project.run("run", "chat", "mail", "deploy", "offline", code=2).err.splitlines()
    wanted = {
        "CHAT_KEY or CHAT_TOKEN": "chat",
        "MAIL_KEY": "mail",
        "REGION": "deploy",
        "DEPLOY_KEY": "deploy",
    }
    for name, lane in wanted.items():
        assert any(name in line and line.endswith(lane) for line in lines)
    assert not (project.root / "built").exists()


def test_lanes_without_credentials_are_skipped_and_never_passed(project):
    project.registry(CHECKED)
    project.run("all", "--live-mode", "available", env={"MAIL_KEY": canary("mail")})
    assert project.outcomes() == {"mail": "passed", "offline": "passed"}
    (skipped,) = project.summary()["skipped"]
    assert skipped == {"name": "chat", "reason": "missing CHAT_KEY or CHAT_TOKEN, CHAT_ORG"}

    project.run("all", "--live-mode", "skip")
    assert project.outcomes() == {"offline": "passed"}


def test_a_host_command_sees_only_its_own_credentials(project):
    project.registry("""
        [providers.chat]
        credentials = ["X_CHAT"]
        rotate = true
        [providers.backup]
        credentials = ["X_CHAT_2"]
        [providers.shared]
        lease = { url-env = "X_URL", token-env = "X_BROKER", kind = "k", env = { X_LEASED = "key" } }
        [packages.app]
        secrets = ["X_BUILD"]
        build = 'env >build.env; touch "$PACKAGE_OUT/app"'
        [templates.shows]
        prepare = 'env >"$LANE_NAME-prepare.env"'
        run = 'env >"$LANE_NAME.env"'
        cleanup = 'env >"$LANE_NAME-cleanup.env"'
        optional-env = ["X_CHAT", "X_CHATS", "X_CHAT_2", "X_BROKER"]
        [lanes.chat]
        extends = "shows"
        providers = ["chat"]
        split = 4
        [lanes.plain]
        extends = "shows"
        needs = ["app"]
        [lanes.own]
        extends = "shows"
        secrets = ["X_OWN"]
        [lanes.unselected]
        manual = true
        run = "true"
        services.db = { image = "db", secrets = ["X_SERVICE"] }
    """)
    names = (
        "X_CHAT_1",
        "X_CHAT_2",
        "X_URL",
        "X_BROKER",
        "X_LEASED",
        "X_BUILD",
        "X_OWN",
        "X_SERVICE",
        "X_PLAIN",
    )
    env = {name: canary(name) for name in names} | {"X_CHATS": "first-key; second-key,"}
    project.run("all", env=env | {"DOCKERLANES_PARALLELISM": "7", "DOCKERLANES_LIVE_CHAT_LIMIT": "4"})

    def seen(name):
        lines = (project.root / f"{name}.env").read_text().splitlines()
        ours = ("X_", "DOCKERLANES_PARALLELISM", "DOCKERLANES_LIVE")
        return dict(line.split("=", 1) for line in lines if line.startswith(ours))

    assert seen("build").keys() == {"X_PLAIN", "X_BUILD"}
    for step in ("-prepare", "", "-cleanup"):
        assert seen(f"plain{step}").keys() == {"X_PLAIN"}
        assert seen(f"own{step}").keys() == {"X_PLAIN", "X_OWN"}
        assert seen(f"chat-0{step}").keys() == {"X_PLAIN", "X_CHAT"}
    assert {seen(f"chat-{n}")["X_CHAT"] for n in range(4)} == {"first-key", "second-key", env["X_CHAT_1"]}


def test_an_env_file_is_read_as_people_save_it_and_exported_values_win(project):
    project.registry("""
        [lanes.shows]
        secrets = ["FIRST", "QUOTED", "DOLLAR", "EXPORTED", "PEM"]
        run = 'printf "%s|" "$FIRST" "$QUOTED" "$DOLLAR" "$EXPORTED" "$PEM" >seen'
    """)
    lines = ["N=one", "export FIRST=${N}-value # note", "", 'QUOTED = "two #words"', "DOLLAR='pa${ss}$word'"]
    lines += ["EXPORTED=from-file", 'PEM="line-one', 'line-two"']
    (project.root / "keys.env").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    project.run("all", "--env-file", "keys.env", env={"EXPORTED": "from-shell"})
    seen = (project.root / "seen").read_bytes()
    assert seen == b"one-value|two #words|pa${ss}$word|from-shell|line-one\nline-two|"

    project.write("broken.env", f"A=1\n\nKEY: {canary('key')}\n")
    refusal = project.run("plan", "--env-file", "broken.env", code=2).err
    assert refusal == "error: --env-file: line 3 of broken.env is not KEY=value\n"


def test_a_login_is_a_private_copy_and_its_refreshed_token_is_masked(project, tmp_path):
    secrets = {name: canary(name) for name in ("old", "new")}
    login = tmp_path / "home/.chat/login.json"
    login.parent.mkdir(parents=True)
    login.write_text(json.dumps({"accessToken": secrets["old"]}))
    project.write("refreshed.json", json.dumps({"accessToken": secrets["new"]}))
    project.registry("""
        [providers.chat]
        credentials = [["CHAT_KEY", "~/.chat/login.json"]]
        [providers.mail]
        files = ["~/.mail-login"]
        [lanes.refreshes]
        providers = ["chat"]
        run = '''
        cat ~/.chat/login.json
        cp refreshed.json ~/.chat/login.json
        tee "$LANE_ARTIFACTS/login.json" <~/.chat/login.json
        exit 1
        '''
        [lanes.logs-in]
        providers = ["mail"]
        run = 'test ! -e ~/.chat; touch ~/.mail-login'
    """)
    result = project.run("all", "--no-fail-fast", "--verbose", env={"HOME": str(tmp_path / "home")}, code=1)
    assert project.outcomes() == {"refreshes": "failed", "logs-in": "passed"}
    assert project.log("refreshes").count('{"accessToken": "***"}') == 2
    assert not leaks(secrets, stored(project) | {"output": result.err})
    assert secrets["old"] in login.read_text()
    assert not (tmp_path / "home/.mail-login").exists()


def test_no_form_of_a_secret_is_shown_by_a_host_command(project):
    names = ("CHAT_KEY", "OWN_KEY", "BUILD_KEY", "URL_PASSWORD")
    secrets = {name: canary(name) for name in names} | {"PEM": f"{canary('one')}\n{canary('two')}\n"}
    secrets["URL_PASSWORD"] = secrets["URL_PASSWORD"].replace("/", "")
    project.write("spill.sh", SPILL)
    project.registry("""
        [providers.chat]
        credentials = ["CHAT_KEY"]
        [packages.app]
        secrets = ["BUILD_KEY"]
        build = 'sh -e spill.sh BUILD_KEY; touch "$PACKAGE_OUT/app"'
        verify = 'sh -e spill.sh BUILD_KEY; false'
        [lanes.unbuilt]
        needs = ["app"]
        run = "true"
        [lanes.spills]
        providers = ["chat"]
        secrets = ["OWN_KEY", "PEM"]
        optional-env = ["INDEX_URL"]
        prepare = "sh -e spill.sh OWN_KEY"
        cleanup = "sh -e spill.sh OWN_KEY"
        junit = "junit.xml"
        run = '''
        sh -e spill.sh CHAT_KEY | tee "$LANE_ARTIFACTS/out.txt"
        echo "$PEM" $PEM "$INDEX_URL"; echo "$PEM" | sed 's/^/  > /'; echo "$PEM" | base64
        cd "$LANE_ARTIFACTS"
        printf '%s\\0' "$CHAT_KEY" "$OWN_KEY" >environ
        printf '\\377\\376' >wide.txt; echo "$OWN_KEY" | iconv -t UTF-16LE >>wide.txt
        mkdir -p "$(dirname "$OWN_KEY")"; echo named >"$OWN_KEY"
        coded=$(printf %s "$CHAT_KEY" | sed 's,/,\\&#47;,')
        printf '<testsuite><testcase name="%0180d %s"><failure message="%01980d %s"/></testcase></testsuite>' \\
            0 "$coded" 0 "$coded" >report; mv report junit.xml
        cd -; echo waiting; until test -e go; do sleep 0.05; done
        '''
        [lanes.not-a-command]
        secrets = ["OWN_KEY"]
        run = '"$OWN_KEY"'
    """)
    env = {name: secrets[name] for name in secrets if name != "URL_PASSWORD"}
    env["INDEX_URL"] = f"https://me:{secrets['URL_PASSWORD']}@index.invalid/"
    process = project.start("all", "--no-fail-fast", "--verbose", env=env)
    project.await_log("spills", "waiting")
    processes = argument_lists(process)
    project.write("go")
    result = project.finish(process, 1)

    assert project.outcomes() == {"spills": "failed", "not-a-command": "failed", "unbuilt": "not-run"}
    for form in SPILLED:
        assert project.log("spills").count(form) == 3
        assert project.log("_package-app").count(form) == 2
        assert form in (project.artifacts("spills") / "out.txt").read_text()
        assert f"spills | {form}" in result.err
    assert project.lanes()["spills"]["reason"].endswith("0 ***")
    assert any("spill.sh" in arguments for arguments in processes.values())
    assert not leaks(secrets, stored(project) | processes | {"output": result.out + result.err})


def test_a_secret_that_prepare_hands_on_is_masked(project):
    secrets = {"token": canary("token"), "password": canary("password").replace("/", "")}
    values = f"SESSION_TOKEN={secrets['token']}\nDB=postgres://me:{secrets['password']}@db\nBOX=box-0123456789abcdef"
    project.write("minted", values)
    project.registry("""
        [lanes.mints]
        split = 2
        # Both have printed it before either hands it on.
        prepare = '''
        tee "$LANE_ENV" <minted; touch "printed-$LANE_INDEX"
        until test -e printed-0 -a -e printed-1; do sleep 0.05; done
        '''
        run = 'echo "got $SESSION_TOKEN $DB $BOX"; false'
    """)
    result = project.run("all", "--no-fail-fast", "--verbose", code=1)
    assert "mints-0 | SESSION_TOKEN=***" in result.err
    assert "got *** postgres://me:***@db box-0123456789abcdef" in project.log("mints-0")
    assert not leaks(secrets, stored(project) | {"output": result.err})


def test_a_password_that_is_an_ordinary_word_does_not_spoil_a_report(project):
    project.write("report.xml", '<testsuite><testcase name="test_login"/></testsuite>')
    project.registry("""
        [templates.reports]
        secrets = ["DB_PASSWORD"]
        junit = "report.xml"
        expect-cases = ["test_login"]
        [lanes.copied]
        extends = "reports"
        run = 'cp report.xml "$LANE_ARTIFACTS"'
        [lanes.linked]
        extends = "reports"
        run = 'ln -s "$PWD/report.xml" "$LANE_ARTIFACTS"'
    """)
    project.run("all", "--no-fail-fast", env={"DB_PASSWORD": "test"}, code=1)
    assert project.outcomes() == {"copied": "passed", "linked": "failed"}


def test_inherited_and_loaded_tokens_are_masked_in_lanes_and_builds(project):
    secrets = {"NPM_TOKEN": canary("npm"), "MAIL_PASSWORD": canary("mail")}
    project.write("ci.env", f"MAIL_PASSWORD={secrets['MAIL_PASSWORD']}\nUSE_TOKEN=true\n")
    project.registry("""
        packages.app.build = 'echo "built $NPM_TOKEN"; touch "$PACKAGE_OUT/app"'
        [lanes.dumps]
        needs = ["app"]
        run = 'env; env | gzip >"$LANE_ARTIFACTS/env.gz"; printf "\\0\\0$NPM_TOKEN" >"$LANE_ARTIFACTS/core"; false'
    """)
    result = project.run("all", "--env-file", "ci.env", env={"NPM_TOKEN": secrets["NPM_TOKEN"]}, code=1)
    dump = gzip.decompress((project.artifacts("dumps") / "env.gz").read_bytes()).decode()
    for text in (dump, project.log("dumps")):
        assert {"NPM_TOKEN=***", "MAIL_PASSWORD=***", "USE_TOKEN=true"} <= {*text.splitlines()}
    assert "core: it holds a secret" in project.log("dumps")
    assert not leaks(secrets, stored(project) | {"output": result.out + result.err})


def test_what_a_script_reads_from_a_dotenv_file_is_masked(project):
    project.write(".env", f"\ufeffAPI_TOKEN={canary('root')}\r\nDB_PASSWORD=wordpress\r\n")
    project.write("web/.env.local", f"export DATABASE_URL='postgres://app:{canary('web')[:14]}@db'\n")
    project.registry('lanes.a = { workdir = "web", run = "cat ../.env .env.local" }')
    project.run("all")
    assert project.log("a").split() == [
        "\ufeffAPI_TOKEN=***",
        "DB_PASSWORD=wordpress",
        "export",
        "DATABASE_URL='postgres://app:***@db'",
    ]


@pytest.mark.parametrize("step", ["prepare", "run"])
def test_a_dotenv_file_that_a_step_writes_is_masked_though_it_lacks_a_quote(project, step):
    project.write("vault", f'API_TOKEN={canary("first")}\r\nDB_PASSWORD="{canary("second")}\r\n')
    commands = {"prepare": "true", "run": 'tee "$LANE_ARTIFACTS/copy" <.env', "cleanup": "rm .env"}
    commands[step] = f"cp vault .env; {commands[step]}"
    project.registry("\n".join(f"lanes.a.{key} = '{command}'" for key, command in commands.items()))
    project.run("all")
    for text in (project.log("a"), (project.artifacts("a") / "copy").read_text()):
        assert text.split() == ["API_TOKEN=***", 'DB_PASSWORD="***']
