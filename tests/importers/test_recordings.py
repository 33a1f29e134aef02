"""GPyTorch, GPy and GPflow, played back from what `tests/libraries/run.sh --record` stored."""

import json

import numpy as np
import pytest
from libraries.compare import imported
from libraries.plant import assert_matches
from support import ROOT

import gpcert

RECORDINGS = {
    (library, name): recording
    for library in ("gpytorch", "gpy", "gpflow")
    for name, recording in json.loads(
        (ROOT / "tests" / "libraries" / "recordings" / f"{library}.json").read_text()
    ).items()
}
MATCHED = [case for case, recording in RECORDINGS.items() if "expected" in recording]


@pytest.mark.parametrize(("library", "name"), MATCHED)
def test_the_import_predicts_as_the_library_did(library, name):
    recording = RECORDINGS[library, name]
    means, deviations, tolerance = recording["expected"]
    assert_matches(
        imported(library, recording["entries"]), *np.array([means, deviations]), tolerance
    )


@pytest.mark.parametrize(("library", "words"), [case for case in RECORDINGS if case not in MATCHED])
def test_what_cannot_be_matched_is_refused_by_name(library, words):
    with pytest.raises(gpcert.InputError, match=words):
        imported(library, RECORDINGS[library, words]["entries"])


@pytest.mark.parametrize("importer", [gpcert.from_gpytorch, gpcert.from_gpy, gpcert.from_gpflow])
def test_an_object_of_another_kind_is_refused(importer):
    with pytest.raises(gpcert.InputError, match="dict cannot be matched"):
        importer({}, states=["x"], targets="next")
