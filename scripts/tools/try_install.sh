#!/usr/bin/env bash
# Install as a new user would, in a clean environment outside the checkout, and run the first commands.
#
#   scripts/tools/try_install.sh wheel|git [torch]
#
# "git" installs the last commit; "wheel" builds the working tree.
set -euo pipefail

route=${1:?say wheel or git}
extra=${2:+[$2]}
checkout=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv env
PATH="$scratch/env/bin:$PATH"
case $route in
    wheel)
        pip wheel -q --no-deps -w dist "$checkout"
        pip install -q "$(echo dist/*.whl)$extra"
        ;;
    # The pip that comes with Python 3.11 rejects a URL that has no host.
    git) pip install -q "rba-fairness$extra @ git+file://localhost$checkout" ;;
    *) echo "say wheel or git, not $route" >&2; exit 2 ;;
esac

rba calibrate --margin 0.05 --split dev --out fixed > /dev/null
rba audit --split dev --predictions fixed/predictions.csv --fail-on-violation > /dev/null
rba check --split dev --predictions fixed/predictions.csv --time-limit 2 > /dev/null
test -s fixed/report.html

if [ -n "$extra" ]; then
    did train --steps 50 --out run > /dev/null
    vsrl train --help > /dev/null
else
    python -c 'import importlib.util, sys; sys.exit(bool(importlib.util.find_spec("torch")))'
    for program in did vsrl; do
        status=0
        $program train 2> refusal || status=$?
        test $status = 2
        test "$(wc -l < refusal)" = 1
        grep -qF '[torch]' refusal
    done
fi
echo "The $route install$extra works."
