#!/bin/sh
# Gives Debian's MariaDB small files, and a root that other hosts reach with the password `test`.
# Runs once, in the image.
set -eu

printf '%s\n' '[mariadbd]' 'user = mysql' 'bind-address = 0.0.0.0' 'skip-name-resolve' 'innodb-log-file-size = 4M' \
    'innodb-buffer-pool-size = 16M' >/etc/mysql/mariadb.conf.d/99-tests.cnf
install -d -o mysql -g mysql /run/mysqld
rm -rf /var/lib/mysql/*
printf '%s;\n' 'flush privileges' "grant all on *.* to root@'%' identified by 'test'" 'create database shipped' >/tmp/root.sql
mariadb-install-db --skip-test-db --auth-root-authentication-method=normal --extra-file=/tmp/root.sql
