#!/usr/bin/env bash
# Test the importers on the real libraries, each in an environment of its own under $ENVIRONMENTS.
# With --record, also replace the recordings that the ordinary tests play back.
set -euo pipefail
cd "$(dirname "$0")/../.."
environments="${ENVIRONMENTS:-${TMPDIR:-/tmp}/gpcert-libraries}"
results="$(mktemp -d)"
trap 'rm -r "$results"' EXIT
export PYTHONPATH=src:tests

compare() {
    local library="$1" environment="$environments/$1"
    shift
    [ -d "$environment" ] || python3 -m venv "$environment"
    "$environment/bin/python" -m pip install --quiet "$@" numba platformdirs scipy threadpoolctl
    "$environment/bin/python" -m libraries.compare "$library" "$results"
}

compare gpytorch torch==2.13.0 gpytorch botorch
"$environments/gpytorch/bin/python" -m pip install --quiet . control hypothesis pytest
"$environments/gpytorch/bin/python" -m pytest --quiet tests/io/test_torch_networks.py tests/control
compare gpy GPy matplotlib
# The newest TensorFlow is built against NumPy 2, and crashes on the NumPy 1 that GPflow needs.
compare gpflow gpflow "tensorflow==2.19.*" "tf-keras==2.19.*" "numpy<2" "setuptools<80"
"$environments/gpy/bin/python" -m libraries.crossing "$results"
if [ "${1:-}" = --record ]; then
    cp "$results"/*.json tests/libraries/recordings/
fi
