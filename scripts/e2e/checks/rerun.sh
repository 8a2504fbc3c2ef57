#!/usr/bin/env bash
. "$(dirname "$0")/../lib.sh"

exits 1 dockerlanes run greet-ada needs-fix has-no-key -j 1 --order declared --run-id first
outcomes first greet-ada=passed has-no-key=not-run needs-fix=failed

touch fixed
exits 0 dockerlanes rerun --run-id second
outcomes second has-no-key=passed needs-fix=passed

exits 0 dockerlanes rerun
printed "Nothing to rerun"
