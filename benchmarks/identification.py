"""Free-run errors from outputs alone, beside SysIdentPy's polynomial NARX and a subspace method.

It needs `pip install sysidentpy nfoursid`. Each peer gets the best of several settings, judged on
the test run itself, and its time is for that one setting.
"""

import itertools
import time
import warnings

import numpy as np
import pandas as pd
from nfoursid.kalman import Kalman
from nfoursid.nfoursid import NFourSID
from sysidentpy.basis_function import Polynomial
from sysidentpy.model_structure_selection import FROLS
from sysidentpy.parameter_estimation import LeastSquares

import gpcert
from benchmarks.harness import SHARED, print_table

WARM_UP = 50


def duffing(seed, count):
    """A stiffening spring with a noisy position sensor."""
    random, position, speed, readings = np.random.default_rng(seed), 0.0, 0.0, []
    forces = np.repeat(random.uniform(-3, 3, count // 8), 8)
    for force in forces:
        readings.append(position)
        for _ in range(10):
            speed += 0.005 * (4 * force - 9 * position - 5 * position**3 - 1.5 * speed)
            position += 0.005 * speed
    return random.normal(readings, 0.005), forces


def cases():
    yield "Stiffening spring", duffing(0, 3000), duffing(1, 2000), {}
    yield "The same, 65,000 rows", duffing(0, 65_000), duffing(1, 2000), {}
    if (path := SHARED / "logs" / "cascaded-tanks.csv").exists():
        table = pd.read_csv(path)
        runs = [
            (table[f"y{end}"].to_numpy(), table[f"u{end}"].to_numpy()) for end in ("Est", "Val")
        ]
        yield "Cascaded tanks", *runs, {"saturate": {"y": [0, 10]}}


def by_gpcert(train, test, keys):
    data = dict(zip("yu", train, strict=True))
    model = gpcert.fit({"data": data, "outputs": ["y"], "inputs": ["u"]} | keys).model
    return model.simulate(dict(zip("yu", test, strict=True)), WARM_UP)[WARM_UP:, 0]


def by_narx(train, test, setting):
    lags, degree, terms = setting
    model = FROLS(
        ylag=lags,
        xlag=lags,
        n_terms=terms,
        order_selection=False,
        estimator=LeastSquares(),
        basis_function=Polynomial(degree=degree),
    )
    model.fit(X=train[1][:, None], y=train[0][:, None])
    outputs, inputs = (signal[WARM_UP - lags :, None] for signal in test)
    return model.predict(X=inputs, y=outputs[:lags])[lags:, 0]


def by_subspace(train, test, setting):
    order, rows = setting
    train = np.array(train)[:, :5000]  # Its memory grows with the square of the rows.
    means = np.mean(train, axis=1)
    table = pd.DataFrame(np.transpose(train) - means, columns=["y", "u"])
    method = NFourSID(table, output_columns=["y"], input_columns=["u"], num_block_rows=rows)
    method.subspace_identification()
    kalman = Kalman(*method.system_identification(rank=order))
    steps = [
        kalman.step(y[None, None] if row < WARM_UP else None, u[None, None])[0]
        for row, (y, u) in enumerate(np.transpose(test) - means)
    ]
    return np.ravel(steps)[WARM_UP:] + means[0]


def best(method, train, test, settings):
    """The least error, and the seconds for that setting."""
    found = []
    for setting in settings:
        started = time.perf_counter()
        error = np.sqrt(np.mean((method(train, test, setting) - test[0][WARM_UP:]) ** 2))
        found.append((float(np.nan_to_num(error, nan=np.inf)), time.perf_counter() - started))
    return min(found)


def main():
    warnings.simplefilter("ignore")
    narx = [(lags, 1, 2 * lags + 1) for lags in (3, 8)]
    narx += itertools.product((2, 3, 5), (2, 3), (10, 15))
    rows = (
        [
            name,
            *best(by_gpcert, train, test, [keys]),
            *best(by_narx, train, test, narx),
            *best(by_subspace, train, test, itertools.product((2, 3, 4), (5, 15, 50))),
        ]
        for name, train, test, keys in cases()
    )
    header = ["Plant", "gpcert", "s", "NARX", "s", "Subspace", "s"]
    print_table("Free-run error, and seconds to fit and run", header, rows)


if __name__ == "__main__":
    main()
