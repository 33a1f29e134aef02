import numpy as np
import pandas as pd
import pytest
from libraries.plant import NAMES, POINTS, SPREAD, assert_matches, log
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import (
    RBF,
    ConstantKernel,
    DotProduct,
    ExpSineSquared,
    Matern,
    RationalQuadratic,
    WhiteKernel,
)
from sklearn.linear_model import LinearRegression
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, PowerTransformer, StandardScaler

import gpcert

X, Y = log(40)


def regressor(kernel=None, **options):
    kernel = RBF(2.0) + WhiteKernel(0.01) if kernel is None else kernel
    return GaussianProcessRegressor(kernel, optimizer=None, **options)


def imported(estimators, targets="increment"):
    return gpcert.from_sklearn(estimators, **NAMES, targets=targets)


@pytest.mark.parametrize(
    "kernel",
    [
        2 * RBF(SPREAD),
        Matern(SPREAD, nu=0.5) + 0.3 * Matern(4, nu=np.inf),
        3 * Matern(SPREAD, nu=2.5) * RBF(9) + ConstantKernel(2),
        RationalQuadratic(3, alpha=0.4) + 0.01 * DotProduct(2),
        (0.5 * RBF(SPREAD) + 0.2) ** 2,
        2 * DotProduct(0),
        2 * (Matern(SPREAD) + WhiteKernel(0.02)) * RBF(20),
    ],
    ids=str,
)
@pytest.mark.parametrize("normalize_y", [False, True])
def test_kernels_and_both_kinds_of_noise(kernel, normalize_y):
    gp = regressor(kernel + WhiteKernel(0.01), alpha=0.02, normalize_y=normalize_y).fit(X, Y)
    means, deviations = gp.predict(POINTS, return_std=True)
    # scikit-learn's deviation has the white kernel but not alpha.
    alpha = 0.02 * (Y.var(axis=0) if normalize_y else 1)
    assert_matches(imported(gp), means, np.sqrt(deviations**2 + alpha))


def test_one_estimator_a_state_with_next_states_as_targets():
    gps = [regressor(normalize_y=True).fit(X, X[:, i] + Y[:, i]) for i in range(2)]
    means, deviations = np.stack([gp.predict(POINTS, return_std=True) for gp in gps], axis=2)
    assert_matches(imported(gps, "next"), means - POINTS[:, :2], deviations)


def test_scalers_around_the_inputs_and_the_targets():
    inner = MultiOutputRegressor(regressor(RBF(1.0) + DotProduct() + WhiteKernel(0.01)))
    pipeline = make_pipeline(StandardScaler(), "passthrough", MinMaxScaler((-1, 2)), inner)
    wrapper = TransformedTargetRegressor(pipeline, transformer=StandardScaler()).fit(X, Y)
    scaled = wrapper.regressor_[:-1].transform(POINTS)
    deviations = [gp.predict(scaled, True)[1] for gp in wrapper.regressor_[-1].estimators_]
    expected = np.column_stack(deviations) * Y.std(axis=0)
    assert_matches(imported(wrapper), wrapper.predict(POINTS), expected)


def test_noise_given_for_each_row_is_used_in_the_fit_and_its_largest_for_the_plant():
    alpha = np.linspace(0.01, 0.05, len(X))
    gp = regressor(RBF(SPREAD), alpha=alpha).fit(X.astype(np.float32), Y)
    means, deviations = gp.predict(POINTS, return_std=True)
    assert_matches(imported(gp), means, np.sqrt(deviations**2 + 0.05))
    assert "from 0.1 to 0.224 for level" in imported(gp).findings[-1].message
    chosen = gpcert.from_sklearn(gp, **NAMES, targets="increment", noise_std={"level": 0.1})
    assert_matches(chosen, means, np.sqrt(deviations**2 + np.array([0.01, 0.05])))


@pytest.mark.parametrize(
    "columns",
    [
        ["temperature", "level", "u"],
        ["Temperature (K)", "Level (m)", "Valve"],
        ["temperature_k", "level_m", "valve"],
        ["valve", "a", "b"],
        ["OvenTemperature", "TankLevel", "u"],
        ["Temp", "h", "u"],
        ["T", "tanklevel", "u"],
    ],
    ids=str,
)
def test_a_column_that_is_out_of_place_is_refused(columns):
    pipeline = make_pipeline("passthrough", regressor())
    for estimator in (regressor(), pipeline):
        with pytest.raises(gpcert.InputError, match="out of place"):
            imported(estimator.fit(pd.DataFrame(X, columns=columns), Y))


def test_columns_under_other_names_go_by_position_if_the_estimators_agree():
    first, second, swapped = (
        regressor().fit(pd.DataFrame(X, columns=list(names)), Y[:, 0])
        for names in ("abc", "abc", "bac")
    )
    assert imported([first, second]).states == ("level", "temperature")
    with pytest.raises(gpcert.InputError, match="out of place"):
        imported([first, swapped])


def test_an_import_is_given_its_step():
    gp = regressor().fit(X, Y)
    timed = gpcert.from_sklearn(gp, **NAMES, targets="increment", dt=0.5)
    assert timed.dt == gpcert.fit({"file": imported(gp), "dt": 0.5}).model.dt == 0.5
    with pytest.raises(gpcert.InputError, match=r"0\.1 s, but the model by 0\.5 s"):
        gpcert.fit({"file": timed, "dt": 0.1})
    for dt in (0, np.nan, "1"):
        with pytest.raises(gpcert.InputError, match="dt must be a positive"):
            gpcert.from_sklearn(gp, **NAMES, targets="increment", dt=dt)


def test_squared_exponentials_and_constants_merge_into_one_factor():
    model = imported(regressor(4 * RBF(3) * RBF(4) + WhiteKernel(0.1)).fit(X, Y))
    [term] = model.posteriors[0].kernel.terms
    [factor] = term.factors
    assert term.signal_std == pytest.approx(2)
    assert factor.lengthscales == pytest.approx([2.4] * 3)


def test_a_saved_import_is_the_same_model_and_its_findings_do_not_block(tmp_path):
    model = imported(regressor(RBF(0.01) + WhiteKernel(1e-6)).fit(X, Y))
    model.save(tmp_path / "model.gpcert")
    loaded = gpcert.load(tmp_path / "model.gpcert")
    np.testing.assert_array_equal(loaded.predict(POINTS), model.predict(POINTS))
    assert not all(finding.passed for finding in loaded.findings)
    loaded.require_fit()


@pytest.mark.parametrize(
    ("estimator", "words"),
    [
        (regressor(ExpSineSquared(), alpha=30), "kernel ExpSineSquared cannot"),
        (regressor(RBF() ** 0.5), "kernel Exponentiation cannot"),
        (regressor(DotProduct() * RBF(), alpha=1), "product of a linear kernel"),
        (make_pipeline(PCA(), regressor()), "PCA cannot be matched"),
        (make_pipeline(PowerTransformer(), regressor()), "PowerTransformer cannot"),
        (make_pipeline(MinMaxScaler(clip=True), regressor()), "MinMaxScaler cannot"),
        (TransformedTargetRegressor(regressor(), func=np.arcsinh, inverse_func=np.sinh), "targets"),
        (LinearRegression(), "LinearRegression is not a fitted"),
    ],
)
def test_what_cannot_be_matched_is_refused_by_name(estimator, words):
    with pytest.raises(gpcert.InputError, match=words):
        imported(estimator.fit(X, Y))


def test_an_estimator_that_predicts_otherwise_is_refused():
    class Biased(GaussianProcessRegressor):
        def predict(self, points, return_std=False):
            means, deviations = super().predict(points, return_std=True)
            return means + 0.05, deviations

    with pytest.raises(gpcert.InputError, match=r"does not reproduce .* Biased"):
        imported(Biased(RBF(3) + WhiteKernel(0.01), optimizer=None).fit(X, Y))


@pytest.mark.parametrize(
    ("estimator", "words"),
    [
        (regressor(), "not a fitted"),
        (regressor().fit(X, Y[:, 0]), "1 outputs in all, but there are 2 states"),
        (regressor().fit(X[:, :2], Y), "2 columns, but there are 3"),
        (regressor().fit(pd.DataFrame(X, columns=["valve", *NAMES["states"]]), Y), "in the order"),
    ],
)
def test_mistakes_in_the_call(estimator, words):
    with pytest.raises(gpcert.InputError, match=words):
        imported(estimator)
