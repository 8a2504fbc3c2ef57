"""The `credentials` commands: add, list and remove the credentials that a provider's broker leases."""

import getpass
import os
import time
from pathlib import Path
from typing import Annotated, Literal

import typer

from dockerlanes.cli.common.flags import Flags, with_flags
from dockerlanes.cli.common.project import open_project, say, warn
from dockerlanes.registry.problems import unknown
from dockerlanes.secrets import admin
from dockerlanes.secrets.broker import Broker, role_of
from dockerlanes.util.errors import InputError
from dockerlanes.util.text import name_list, one_line

_Provider = Annotated[
    str | None, typer.Option(metavar="NAME", help="The provider whose broker it is, if there are several.")
]
_Actor = Annotated[
    str | None, typer.Option(metavar="NAME", help="Who did it, for the broker's log. By default your login.")
]
_Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

credentials = typer.Typer(
    no_args_is_help=True,
    help="Add, list and remove the credentials of a provider's broker.\n\nExample: dockerlanes credentials list",
)


@credentials.command()
@with_flags("env_file")
def add(
    flags: Flags,
    kind: Annotated[str, typer.Option("--kind", metavar="KIND", help="The kind of credential.")],
    payload_file: Annotated[Path, typer.Option(metavar="FILE", help="A JSON object with its fields.")],
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="A note that `list` shows.")] = None,
    status: Annotated[Literal["active", "disabled"] | None, typer.Option(help="By default active.")] = None,
    provider: _Provider = None,
    actor_id: _Actor = None,
    as_json: _Json = False,
) -> None:
    """Add a credential to the pool.

    Example: dockerlanes credentials add --kind telegram --payload-file bot.json
    """
    broker, payload = _broker(flags, provider, kind), admin.read_payload(payload_file)
    actor = actor_id or getpass.getuser()
    body = {"kind": kind, "actorId": actor, "payload": payload, "note": note, "status": status}
    answer = admin.request(broker, "add", body, admin.Added)
    print(answer.to_json().rstrip() if as_json else f"Added {one_line(answer.credential.credential_id)}.")


@credentials.command("list")
@with_flags("env_file")
def list_credentials(
    flags: Flags,
    kind: Annotated[str | None, typer.Option("--kind", metavar="KIND", help="Only this kind.")] = None,
    status: Annotated[Literal["active", "disabled", "all"], typer.Option(help="Only these.")] = "all",
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=500, help="The most rows to ask for.")] = 100,
    provider: _Provider = None,
    as_json: _Json = False,
) -> None:
    """List the credentials, and who holds each.

    Example: dockerlanes credentials list --kind telegram
    """
    body = {"kind": kind, "status": status, "limit": limit}
    answer = admin.request(_broker(flags, provider, kind), "list", body, admin.Listed)
    if as_json:
        print(answer.to_json().rstrip())
    elif answer.credentials:
        rows = [["id", "kind", "status", "leased by", "note"], *map(_row, answer.credentials)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        print("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))
    else:
        say("No credentials.")
    if len(answer.credentials) >= limit:
        warn(f"there may be more than these {limit}: raise --limit, or give --kind or --status")


@credentials.command()
@with_flags("env_file")
def remove(
    flags: Flags,
    credential_id: Annotated[str, typer.Option(metavar="ID", help="Its id, as `list` shows it.")],
    provider: _Provider = None,
    actor_id: _Actor = None,
    as_json: _Json = False,
) -> None:
    """Take a credential out of the pool, unless it is leased.

    Example: dockerlanes credentials remove --credential-id j57abc
    """
    body = {"credentialId": credential_id, "actorId": actor_id or getpass.getuser()}
    answer = admin.request(_broker(flags, provider, None), "remove", body, admin.Removed)
    name = one_line(answer.credential.credential_id)
    print(
        answer.to_json().rstrip()
        if as_json
        else f"Removed {name}."
        if answer.changed
        else f"{name} was already removed."
    )


def _broker(flags: Flags, provider: str | None, kind: str | None) -> Broker:
    """Choose the broker of the named provider, else of those that lease this kind, else the only one."""
    leases = {name: each.lease for name, each in open_project(flags).registry.providers.items() if each.lease}
    if not leases:
        raise InputError("no provider has a `lease`, so there is no broker")
    if provider and provider not in leases:
        raise InputError(f"--provider: {unknown('provider with a lease', provider, leases)}")
    names = [provider] if provider else [name for name in leases if leases[name].kind == kind] or list(leases)
    chosen = [leases[name] for name in names]
    if len({(each.url_env, each.path, each.admin_token_env or each.token_env) for each in chosen}) > 1:
        raise InputError(f"there are several brokers; give --provider with one of {name_list(names)}")
    return admin.maintainer_broker(chosen[0], os.environ, role_of(chosen[0], os.environ))


def _row(credential: admin.Credential) -> list[str]:
    lease = credential.lease
    holder = lease.owner_id if lease and (lease.expires_at_ms or float("inf")) > time.time() * 1000 else None
    cells = (credential.credential_id, credential.kind, credential.status, holder, credential.note)
    return [one_line(cell or "-") for cell in cells]
