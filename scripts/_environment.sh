# Sourced by the entry scripts. `use_environment [EXTRAS]` activates .venv, after installing into it if needed.
root=$(cd -P "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

use_environment() {
    local venv=${IPUSIM_VENV:-$root/.venv} python=${PYTHON:-python3}
    local extras=${1:-} part stale=
    for part in ipusim ${extras//,/ }; do
        cmp -s "$root/pyproject.toml" "$venv/installed-$part" || stale=yes
    done
    if [[ $stale ]]; then
        if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
            echo "ipusim needs Python 3.11 or later. Set PYTHON to one, such as PYTHON=python3.12." >&2
            exit 2
        fi
        echo "Installing ipusim in $venv ..." >&2
        [[ -x $venv/bin/pip ]] || "$python" -m venv "$venv"
        "$venv/bin/pip" install --quiet --disable-pip-version-check --editable "$root${1:+[$1]}" >&2
        for part in ipusim ${extras//,/ }; do
            cp "$root/pyproject.toml" "$venv/installed-$part"
        done
    fi
    export PATH=$venv/bin:$PATH
}
