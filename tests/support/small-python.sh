#!/bin/bash
# Prints a root file system as a tar archive: Debian's Python and libpq, with ./busybox and ./packages.
set -euo pipefail

mkdir -p /small/{bin,etc,tmp,root,usr/local/bin}
chmod 1777 /small/tmp
library=$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
packages=/small/usr/local/lib/${library##*/}/dist-packages
programs=(/usr/bin/python3 /sbin/ldconfig /usr/lib/*/libpq.so.5)
mapfile -t linked < <(ldd "${programs[@]}" "$library"/lib-dynload/*.so 2>/dev/null | awk '/^\t/' | grep -o '/[^ ]*' | sort -u)
cp -rL --parents "${programs[@]}" "${linked[@]}" "$library" /etc/{passwd,group,ld.so.cache} /small
rm -rf "/small$library"/{EXTERNALLY-MANAGED,config-*,test}

install busybox /small/bin
for applet in $(./busybox --list); do [[ $applet == busybox ]] || ln -s busybox "/small/bin/$applet"; done
mkdir -p "${packages%/*}"
mv packages "$packages"
python3 -m compileall -q "$packages"/{_pytest,pytest,pluggy,psycopg} >&2
for name in pip pytest; do
    printf '#!/usr/bin/python3\nimport runpy\nrunpy.run_module("%s", run_name="__main__")\n' "$name" >"/small/usr/local/bin/$name"
    chmod +x "/small/usr/local/bin/$name"
done
tar -c -C /small .
