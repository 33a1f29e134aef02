"""Import every case of one real library and compare: `python -m libraries.compare NAME FOLDER`.

Each model is saved in FOLDER beside the library's own predictions, and so is each recording.
"""

import json
import sys
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
from libraries.plant import NAMES, assert_matches
from libraries.recording import stand_in

import gpcert


def imported(library: str, entries: dict, estimators=None):
    """Import through stand-ins: record the real `estimators`, or without them play back."""
    is_live = estimators is not None
    modules = {}
    if library == "gpytorch":
        modules[library] = stand_in(entries, library, _given(sys.modules.get(library), is_live))
    fitted = stand_in(entries, "estimators", _given(estimators, is_live))
    with mock.patch("gpcert.io.importers.gpytorch.import_module", modules.get):
        return getattr(gpcert, f"from_{library}")(fitted, **NAMES, targets="increment")


def _given(value, is_live: bool):
    return (lambda: value) if is_live else None


def main(library: str, folder: Path) -> None:
    cases, importer = (
        import_module(f"libraries.{library}_cases"),
        getattr(gpcert, f"from_{library}"),
    )
    recordings = {}
    for case in cases.MATCHED:
        estimators, means, deviations, tolerance = case()
        model = importer(estimators, **NAMES, targets="increment")
        assert_matches(model, means, deviations, tolerance)
        model.save(folder / f"{library}-{case.__name__}.gpcert")
        np.save(folder / f"{library}-{case.__name__}.npy", [means, deviations])
        if len(model.posteriors[0].rows) < 100:
            expected = [means.tolist(), deviations.tolist(), tolerance]
            recordings[case.__name__] = {"expected": expected, "entries": {}}
            imported(library, recordings[case.__name__]["entries"], estimators)
        print(f"{library}: {case.__name__} matches")
    for words, build in cases.REFUSED.items():
        recordings[words] = {"entries": {}}
        try:
            imported(library, recordings[words]["entries"], build())
        except gpcert.InputError as error:
            assert words in str(error), error
            print(f"{library}: refused, {error}")
        else:
            raise AssertionError(f"{library}: {words} was not refused")
    (folder / f"{library}.json").write_text(json.dumps(recordings, separators=(",", ":")))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
