"""How good the model is."""

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert.learning.inference.innovations import as_measured
from gpcert.learning.spikes import left_out_errors
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import Model
from gpcert.model.gp.posterior import Posterior
from gpcert.model.record import LogRecord
from gpcert.report.chart import DATA, GUIDE, Chart, Exhibit, Mark, States, curve, padded

_MAX_DOTS = 400
_LEFT_OUT = ", when that step is left out of the data"


def drawn_rows(count: int) -> IntArray:
    """As many of so many rows as are worth drawing, evenly spaced."""
    return np.linspace(0, count - 1, min(count, _MAX_DOTS)).astype(np.int64)


def error_exhibit(model: Model) -> Exhibit:
    def chart(states: States) -> Chart:
        posterior, name = dict(model.learned)[states[0]], model.states[states[0]]
        if model.record is None:
            rows = drawn_rows(len(posterior.rows))
            x, errors = posterior.rows[rows, states[0]], left_out_errors(posterior, rows)
        else:
            x, errors = (column[:, states[0]] for column in _recorded_errors(model, model.record))
        limits = np.array([padded(x), padded(np.concatenate([errors, [-3.5, 3.5]]))])
        guides = [curve(limits[0], np.array(side)) for side in (-1.96, 1.96)]
        layers = [Mark("95% band", GUIDE, guides), Mark("logged step", DATA, [curve(x, errors)])]
        return Chart((name, "error, in standard deviations"), limits, list(layers))

    caption = (
        f"The error in each state's next value{'' if model.record else _LEFT_OUT}. "
        "In a healthy model the dots show no pattern, and 19 in 20 lie within the band."
    )
    return Exhibit(caption, False, [state for state, _ in model.learned], chart)


def _recorded_errors(model: Model, record: LogRecord) -> tuple[Array, Array]:
    """Some logged steps' states, and their errors over what the process and sensors explain."""
    chosen = drawn_rows(len(record.rows))
    data = Transitions(model.states, model.inputs, record.rows[chosen], record.successors[chosen])
    rows, noise = as_measured(model, data)
    return data.starts, (data.successors - model.mean(rows)) / (noise + 1e-300)


def state_table(model: Model) -> list[dict[str, str]]:
    """A row of text for each state: its GP, its noise and its errors on held-out data."""
    table = []
    for state, (name, posterior) in enumerate(zip(model.states, model.posteriors, strict=True)):
        row = {
            "State": name,
            "Learned part": "none" if posterior is None else _kernel_text(posterior, model),
            "Noise std": f"{model.noise_std[state]:.3g}",
        }
        if np.any(model.sensor_std):
            row["Sensor std"] = f"{np.asarray(model.sensor_std)[state]:.3g}"
        if scores := model.scores:
            free_run = f"Free-run error, {scores.free_run_steps} ahead"
            for title, own, linear in (
                ("One-step error", scores.one_step, scores.linear_one_step),
                (free_run, scores.free_run, scores.linear_free_run),
            ):
                row[title] = f"{own[state]:.3g} (a linear model: {linear[state]:.3g})"
        table.append(row)
    return table


def _kernel_text(posterior: Posterior, model: Model) -> str:
    terms = []
    for term in posterior.kernel.terms:
        factors = []
        for factor in term.factors:
            scales = zip(model.variables, factor.lengthscales, strict=True)
            listed = ", ".join(f"{name} {scale:.3g}" for name, scale in scales if scale < np.inf)
            family = factor.family.replace("_", " ")
            if factor.shape:
                family += f" {factor.shape:g}"
            factors.append(f"{family} (length scales: {listed})" if listed else "constant")
        terms.append(f"{' × '.join(factors)} with signal std {term.signal_std:.3g}")
    if posterior.kernel.linear is not None:
        terms.append("linear")
    return f"{' + '.join(terms)}, on {model.steps_behind(posterior)} steps"
