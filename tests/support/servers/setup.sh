#!/bin/sh
# Makes Debian's PostgreSQL and Redis behave like the official images. Runs once, in the image.
set -eu

install /servers/postgres-entrypoint.sh /usr/local/bin/docker-entrypoint.sh
ln -s /usr/lib/postgresql/*/bin/* /usr/local/bin/
install -d -o postgres -g postgres /var/lib/postgresql/data /docker-entrypoint-initdb.d
install -d -o postgres -g postgres -m 3777 /run/postgresql

# initdb runs here; a container only unpacks its result.
runuser -u postgres -- initdb --no-sync --wal-segsize=1 --auth=trust /dev/shm/data
printf '%s\n' "listen_addresses = '*'" 'fsync = off' >>/dev/shm/data/postgresql.conf
tar -cf /usr/local/share/empty-database.tar -C /dev/shm/data .

# The official Redis accepts other hosts whatever its command line; Debian's must be told to.
printf '%s\n' '#!/bin/sh' 'exec /usr/bin/redis-server "$@" --protected-mode no' >/usr/local/bin/redis-server
chmod +x /usr/local/bin/redis-server
