"""Load the models that other environments saved: `python -m libraries.crossing FOLDER`."""

import sys
from pathlib import Path

import numpy as np
from libraries.plant import assert_matches

import gpcert

if __name__ == "__main__":
    paths = sorted(Path(sys.argv[1]).glob("*.gpcert"))
    assert paths, "no models were saved"
    for path in paths:
        # The loosest tolerance of any case, which single precision sets.
        assert_matches(gpcert.load(path), *np.load(path.with_suffix(".npy")), tolerance=0.02)
    print(f"{len(paths)} saved models predict the same under NumPy {np.__version__}")
