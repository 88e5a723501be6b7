# Sourced by the entry scripts. `use_environment [EXTRAS]` activates .venv, after installing into it if needed.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

use_environment() {
    local venv=${IPUSIM_VENV:-$root/.venv} python=${PYTHON:-python3}
    local stamp=$venv/installed-${1:-ipusim}
    if ! cmp -s "$root/pyproject.toml" "$stamp"; then
        if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
            echo "ipusim needs Python 3.11 or later. Set PYTHON to one, such as PYTHON=python3.12." >&2
            exit 2
        fi
        echo "Installing ipusim in $venv ..." >&2
        [[ -x $venv/bin/pip ]] || "$python" -m venv "$venv"
        "$venv/bin/pip" install --quiet --disable-pip-version-check --editable "$root${1:+[$1]}" >&2
        cp "$root/pyproject.toml" "$stamp"
    fi
    export PATH=$venv/bin:$PATH
}
