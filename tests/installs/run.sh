#!/usr/bin/env bash
# Install the last commit as a user would, in fresh environments, and run the demo in each.
#   tests/installs/run.sh OLDEST_PYTHON NEWEST_PYTHON
# It needs uv on the path. With $ENVIRONMENTS set, the environments are kept in that folder.
set -euo pipefail
oldest="$(command -v "$1")" newest="$(command -v "$2")"
checkout="$(cd "$(dirname "$0")/../.." && pwd)"
work="$(mktemp -d)"
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
environments="${ENVIRONMENTS:-$work}"
unset PYTHONPATH GPCERT_CACHE_DIR XDG_CACHE_HOME VIRTUAL_ENV
cd "$work"

git clone --quiet "$checkout" source
uv build --quiet --python "$oldest" --out-dir dist source  # The wheel is built from the sdist.
wheel="$(echo "$work"/dist/*.whl)" url="git+file://$work/source"
"$oldest" -m zipfile -e "$wheel" unpacked
diff -r source/src/gpcert unpacked/gpcert
cmp source/LICENSE unpacked/gpcert-*.dist-info/licenses/LICENSE

fresh() {
    echo "== $1, on $("$2" --version)"
    environment="$environments/$1"
    "$2" -m venv --clear "$environment"
}
with_pip() { "$environment/bin/python" -m pip install --quiet "$@"; }
with_uv() { uv pip install --quiet --python "$environment" "$@"; }

# The home cannot be written, so all of these share a compile cache in $TMPDIR.
gpcert() {
    HOME=/dev/null TMPDIR="$work" PYTHONWARNINGS=error::FutureWarning \
        "$environment/bin/gpcert" "$@"
}

demo() {
    local out="demo-${environment##*/}"
    uv pip list --quiet --python "$environment" --format freeze | grep -E '^(numba|numpy|scipy)=' | xargs
    gpcert demo --out "$out" >/dev/null
    gpcert check "$out/stability.gpcert" --problem "$out/pendulum.toml" | sed -n 1p
}

names_extra() {
    local extra="$1" said status=0
    shift
    said="$(gpcert "$@" 2>&1)" || status=$?
    echo "$said"
    [[ $status = 2 && $said = *"gpcert[$extra]"* && $said != *$'\n'* ]]
}

fresh wheel-uv-lowest "$oldest"
with_uv --resolution lowest-direct --requirements source/pyproject.toml
with_uv "$wheel"
demo

fresh git-pip "$oldest"
with_pip "$url"
demo

fresh wheel-pip "$newest"
with_pip "$wheel"
chmod -R a-w "$environment"
demo
chmod -R u+w "$environment"

fresh git-uv "$newest"
with_uv "$url"
demo

echo "== missing extras"
touch log.tdms log.parquet net.onnx
cat >network.toml <<'TOML'
model = { states = ["x"], inputs = ["u"], prior_mean = ["x + u"], noise_std = [0] }
controller = { type = "network", file = "net.onnx" }
domain.box = [[-1, 1]]
TOML
names_extra parquet init log.parquet
names_extra labview init log.tdms
names_extra onnx stability network.toml
names_extra dask stability network.toml --scheduler tcp://127.0.0.1:8786
names_extra cuda stability network.toml --device cuda
echo "All passed."
