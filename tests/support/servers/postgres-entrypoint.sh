#!/bin/bash
# Takes POSTGRES_PASSWORD, POSTGRES_USER, POSTGRES_DB, POSTGRES_HOST_AUTH_METHOD and
# /docker-entrypoint-initdb.d/*.sql, as the official image does.
set -euo pipefail
shopt -s nullglob

[[ $1 != -* ]] || set -- postgres "$@"
[[ $1 == postgres ]] || exec "$@"
if [[ $EUID == 0 ]]; then
    install -d -o postgres -g postgres -m 700 "$PGDATA"
    exec setpriv --reuid=postgres --regid=postgres --init-groups "$0" "$@"
fi
[[ ! -s $PGDATA/PG_VERSION ]] || exec "$@"

user=${POSTGRES_USER:-postgres}
database=${POSTGRES_DB:-$user}
password=${POSTGRES_PASSWORD:-}
method=${POSTGRES_HOST_AUTH_METHOD:-scram-sha-256}
if [[ -z $password && $method != trust ]]; then
    echo "Set POSTGRES_PASSWORD, or POSTGRES_HOST_AUTH_METHOD=trust." >&2
    exit 1
fi

tar -xf /usr/local/share/empty-database.tar -C "$PGDATA"
echo "host all all all $method" >>"$PGDATA/pg_hba.conf"
{
    [[ $user == postgres ]] || echo "CREATE ROLE \"$user\" SUPERUSER LOGIN"
    [[ -z $password ]] || echo "ALTER ROLE \"$user\" PASSWORD '${password//\'/\'\'}'"
    [[ $database == postgres ]] || echo "CREATE DATABASE \"$database\" OWNER \"$user\""
} | postgres --single -c exit_on_error=on postgres >/dev/null

scripts=(/docker-entrypoint-initdb.d/*.sql)
if ((${#scripts[@]})); then
    pg_ctl --wait --options="-c listen_addresses=''" start
    psql --set=ON_ERROR_STOP=1 --username="$user" --dbname="$database" "${scripts[@]/#/--file=}"
    pg_ctl --wait stop
fi
exec "$@"
