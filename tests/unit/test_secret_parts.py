"""A secret is hidden when only a part of it is shown, and so is one that nobody declared."""

import base64
import json
import os
import textwrap

import pytest

from dockerlanes.model.events import AttemptEnded, RunEnded
from dockerlanes.model.results import AttemptResult, Case, now
from dockerlanes.secrets.env_file import load_env_file
from dockerlanes.secrets.masking.events import mask_event
from dockerlanes.secrets.masking.extraction import variable_secrets
from dockerlanes.secrets.masking.masker import Masker
from dockerlanes.util.errors import InputError

KEY = "mk_Qx7Lr2Vw9Zt4Bn6Hs1Jd8Fg3Kp5Yc0"
PART = "Wq4nT8zR2mXv6Lb1"


def byte_by_byte(secret, text):
    stream = Masker([secret]).stream()
    return (b"".join(stream.feed(bytes([byte])) for byte in text.encode()) + stream.flush()).decode()


@pytest.mark.parametrize(
    "secret",
    [
        f"postgres://shop:{PART}@db.invalid/orders",
        f"redis://:{PART}@db.invalid",
        f"https://{PART}@db.invalid/7",
        f"https://db.invalid/hooks/orders/{PART}",
        f"jdbc:mysql://db.invalid/orders?user=shop&password={PART}",
        f"host=db.invalid user=shop password='{PART}' dbname=orders",
        f"Server=db.invalid;User Id=shop;Pwd={PART};Database=orders",
        f"shop:{PART}@tcp(db.invalid:3306)/orders",
        f"Bearer {PART}",
        f"shop:{PART}",
        json.dumps({"user": "shop", "auth": {"refresh_token": PART}, "host": "db.invalid"}),
        json.dumps({"url": f"amqp://shop:{PART}@db.invalid/orders"}, indent=2),
        base64.b64encode(json.dumps({"client_secret": PART}).encode()).decode(),
    ],
)
def test_a_secret_hides_its_password_and_not_its_other_parts(secret):
    assert Masker([secret]).text(f"shop {PART} db.invalid/orders") == "shop *** db.invalid/orders"


def test_a_url_password_is_hidden_decoded_and_a_short_one_only_in_its_place():
    assert Masker(["amqp://a:p%40ss%2Fw0rd@mq"]).text("p@ss/w0rd") == "***"
    assert Masker(["postgres://app:app@db"]).text("app at pg://app:app@db") == "app at pg://app***db"


@pytest.mark.parametrize(
    ("shown", "masked"),
    [
        (f"assert '{KEY[:12]}...{KEY[-13:]}' == ''", "assert '***...***' == ''"),
        (f"assert '{KEY[:9]}...\n", "assert '***\n"),
        (f"got {KEY[:20]}… and …{KEY[9:25]}…", "got ***… and …***…"),
        (f"({KEY[:11]}) ({KEY[-4:]})", f"({KEY[:11]}) ({KEY[-4:]})"),
        (f"<{KEY.encode().hex()}> <{KEY.encode().hex(':').upper()}>", "<***> <***>"),
        (f"<Buffer {KEY.encode().hex(' ')}>", "<Buffer ***>"),
        (f"00000010: {KEY[16:32].encode().hex(' ', 2)}  {KEY[16:32]}\n", "00000010: ***  ***\n"),
    ],
)
def test_twelve_characters_of_a_key_are_hidden_plain_or_in_hex(shown, masked):
    assert Masker([KEY]).text(shown) == byte_by_byte(KEY, shown) == masked


@pytest.mark.parametrize(
    ("before", "after"),
    [("#7 1.398 ", ""), ("1.398 ", ""), ("web-1  | ", ""), ("E       ", ""), ("    ", ""), ("│ ", " │")],
)
@pytest.mark.parametrize("form", [KEY, base64.b64encode(KEY.encode()).decode()])
def test_a_wrapped_secret_is_hidden_behind_line_prefixes(before, after, form):
    text = "".join(f"{before}{line}{after}\n" for line in textwrap.wrap(form, 9))
    assert Masker([KEY]).text(text) == byte_by_byte(KEY, text) == f"{before}***{after}\n"


@pytest.mark.parametrize(
    ("name", "value", "secrets"),
    [
        ("GH_TOKEN", KEY, [KEY]),
        ("OPENAI_KEY", KEY, [KEY]),
        ("SECRET_KEY_BASE", KEY, [KEY]),
        ("SMTP_PASS", "hunter2", ["hunter2"]),
        ("AWS_SECRET_ACCESS_KEY", f"/{PART}/Ab", [f"/{PART}/Ab"]),
        ("HTTPS_PROXY", f"http://me:{PART}@proxy:3128", [PART]),
        ("GIT_URL", f"https://{KEY}@git.invalid/a.git", [KEY]),
        ("PIP_INDEX_URL", f"https://{KEY}:@pypi.invalid/simple", [KEY]),
        ("GIT_URL", "https://build-account@git.invalid/a.git", []),
        ("DATABASE_URL", "postgres://shop_test_user_2024@db/shop", []),
        ("SLACK_WEBHOOK_URL", f"https://hooks.invalid/services/T01/B02/{KEY}", [KEY]),
        ("WEBHOOK_URL", "https://shop.invalid/api/v1/payment-notifications", []),
        ("DOCKER_AUTH_CONFIG", json.dumps({"host": KEY, "password": "opensesame"}), ["opensesame"]),
        ("BOT_TOKEN", "xKqPzm", ["xKqPzm"]),
        ("SMS_TOKEN", "839201", ["839201"]),
        ("DB_PASSWORD", "p@ss!w", ["p@ss!w"]),
        ("DB_PASSWORD", "django", []),
        ("MAX_TOKEN", "200000", []),
        ("USE_TOKEN", "true", []),
        ("CSRF_TOKEN", "disabled", []),
        ("MAX_TOKENS", "10000000", []),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/home/Me/Keys/ci.json", []),
        ("CACHE_KEY", KEY, []),
        ("SORT_KEY", "created_at", []),
        ("TOKEN_URL", "https://login.invalid/oauth2/token", []),
        ("NPM_REGISTRY", "http://mirror:8080/@scope/name", []),
    ],
)
def test_an_undeclared_variable_is_judged_by_its_name_and_value(name, value, secrets):
    assert variable_secrets(name, value) == secrets


def test_an_event_loses_the_secrets_in_its_text_and_keeps_its_names_and_paths():
    masker = Masker(["test", KEY])
    case = Case(name=f"login[{KEY}]", file="test_a.py", outcome="failed", message=f"sent {KEY}")
    times = {"started_at": now(), "finished_at": now(), "elapsed_seconds": 0}
    result = AttemptResult(attempt=1, status=1, reason=f"bad {KEY}", cases=[case], **times)
    event = mask_event(AttemptEnded(lane="test", result=result), masker)
    assert KEY not in event.to_json()
    assert (event.lane, event.result.reason, event.result.cases[0].file) == ("test", "bad ***", "test_a.py")
    assert mask_event(RunEnded(leftovers=[f"volume {KEY}"]), masker).leftovers == ["volume ***"]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"HOST": "db", "EMPTY": ""})

    def load(*texts):
        for number, text in enumerate(texts):
            (tmp_path / f"{number}.env").write_text(text)
        load_env_file(*(tmp_path / f"{number}.env" for number in range(len(texts))))
        return os.environ

    return load


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("$HOST:1 # note", "db:1"),
        ("${NONE-a}${EMPTY-b}${EMPTY:-c}", "ac"),
        ("${HOST:+a}${EMPTY+b}${EMPTY:+c}${NONE+d}", "ab"),
        ("${NONE:-${EMPTY:-$HOST}}/${HOST:?unset}", "db/db"),
        ("a$$HOST#b$1$", "a$HOST#b$1$"),
        (r'"a\$HOST\n\"\\\d" # note', 'a$HOST\n"\\\\d'),
        (r"'$HOST\n\\\''", "$HOST\\n\\\\'"),
    ],
)
def test_an_env_file_gives_the_values_that_compose_reads(load, written, value):
    assert load(f"# note\nV={written}\n")["V"] == value


@pytest.mark.parametrize(
    ("written", "value"), [(" # note", ""), ("a\t# note", "a"), ("#a", "#a"), (" a=b #", "a=b")]
)
def test_a_comment_is_no_part_of_a_value(load, written, value):
    assert load(f"V={written}\n")["V"] == value


@pytest.mark.parametrize(
    "escape",
    [ascii, lambda text: repr(text.encode()), lambda text: f"[{text.encode('unicode_escape').decode()}]"],
)
@pytest.mark.parametrize("secret", ["Xk29zq£7Lm40a", "Xk2'9zq€7\"Lm40a"])
def test_a_secret_is_hidden_where_python_escapes_its_letters(secret, escape):
    assert Masker([secret]).text(escape(secret)).strip("b'[]") == "***"


def test_a_later_env_file_wins_and_can_refer_to_an_earlier_one(load):
    assert load("A=1\nB=1\nHOST=x", "B=$A$HOST")["B"] == "1db"


@pytest.mark.parametrize("written", ["pa$sword", "${NONE:?sword}", "pa${sword", "'pasword"])
def test_a_value_that_cannot_be_read_is_refused_and_not_quoted(load, written):
    with pytest.raises(InputError, match="line 2 of") as refusal:
        load(f"A=1\nV={written}\n")
    assert "sword" not in str(refusal.value).replace("0.env", "").split("/")[-1]
