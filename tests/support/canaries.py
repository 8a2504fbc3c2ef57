"""Secrets planted in a run, a script that prints them in every form, and the search for them."""

import base64
import hashlib
from urllib.parse import quote, quote_plus

import psutil

# Usage: sh spill.sh VARIABLE. It needs only busybox.
SPILL = r"""
value=$(eval "echo \"\$$1\"")
test -n "$value"
head=$(printf %s "$value" | head -c 11)
rest=$(printf %s "$value" | tail -c +12)
echo "plain $value."
printf 'halves %s' "$head"; sleep 0.05; printf '%s.\n' "$rest"
printf 'coloured %s\033[1m%s\033[0m.\n' "$head" "$rest"
printf 'wrapped %s\n%s.\n' "$head" "$rest"
echo "url $(printf %s "$value" | sed 's,/,%2F,g; s,+,%2B,g; s,=,%3D,g')."
for lead in '' u: user: a-lead-so-long-that-the-secret-is-wrapped-in-two:; do
    printf %s "$lead$value" | base64
done
echo "spilled $1"
"""
SPILLED = ("plain ***.", "halves ***.", "coloured ***", "wrapped ***.", "url ***.")


def canary(name):
    digest = hashlib.sha256(name.encode()).hexdigest()
    return f"{digest[:14]}/{digest[14:28]}+{digest[28:40]}="


def pieces(secret):
    """Parts of each form, so that half a secret is found too."""
    forms = [*secret.splitlines(), quote(secret, safe=""), quote_plus(secret)]
    forms += [base64.b64encode(bytes(lead) + secret.encode()).decode()[4:-4] for lead in range(3)]
    return {form[start : start + 10] for form in forms for start in range(0, len(form) - 9, 3)}


def leaks(secrets, places):
    """`places` maps a name to its text."""
    wanted = {name: pieces(secret) for name, secret in secrets.items()}
    return [
        (name, place)
        for place, text in places.items()
        for name, parts in wanted.items()
        if any(part in text for part in parts)
    ]


def stored(project):
    """The name and the content of everything under the store."""
    return {
        str(path): f"{path}\n"
        + (path.read_text(errors="replace").replace("\0", "") if path.is_file() else "")
        for path in project.store.rglob("*")
    }


def argument_lists(process):
    """Of a running dockerlanes, its watchdog, and all that it started."""
    folder = psutil.Process(process.pid).cwd()
    ours = {each.pid for each in psutil.Process(process.pid).children(recursive=True)}
    return {
        f"process {each.pid}": " ".join(each.info["cmdline"] or ())
        for each in psutil.process_iter(["cmdline", "cwd"])
        if each.pid in ours or each.info["cwd"] == folder
    }
