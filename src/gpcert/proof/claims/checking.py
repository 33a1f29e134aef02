"""A certificate that passes is true, and its model's weights follow from the stored data."""

from collections.abc import Collection

import numpy as np

from gpcert._base.errors import ProofError, first_few
from gpcert._base.progress import Progress
from gpcert.model.gp.posterior import Posterior
from gpcert.model.problem import Problem
from gpcert.proof.arithmetic.rounding import gamma
from gpcert.proof.claims.certificate import Certificate
from gpcert.proof.claims.comparison import differences


@np.errstate(all="ignore")
def check_certificate(
    certificate: Certificate,
    problem: Problem | None,
    fitted: Collection[str],
    progress: Progress | None,
) -> None:
    """Raise ProofError unless it holds, and is about `problem` if one is given."""
    model = certificate.problem.model
    for state, posterior in model.learned:
        if not _weights_solve_data(posterior):
            raise ProofError(f"the weights of {model.states[state]!r} do not follow from its data")
    domain, plant = certificate.problem.domain, len(model.states)
    corners = np.array([domain.low[:plant], domain.high[:plant]])
    if model.saturation is not None and not model.saturation.contains(corners).all():
        raise ProofError("its domain reaches beyond the limits of saturate")
    if problem is not None and (
        places := differences(certificate.problem, problem, certificate.section, fitted)
    ):
        raise ProofError(f"it is about another problem; they differ in {first_few(places, 4)}")
    try:
        certificate.verify(progress)
    except (ArithmeticError, np.linalg.LinAlgError) as error:
        raise ProofError(f"its numbers defeat the proof's arithmetic ({error})") from None


def _weights_solve_data(posterior: Posterior) -> bool:
    """Whether (K + noise)·weights = targets, to the backward error of a Cholesky solve."""
    if posterior.targets is None:
        return True
    rows, weights, noise = posterior.rows, posterior.weights, posterior.noise_variance
    scales = np.sqrt(posterior.kernel.variance(rows) + noise)
    residuals = posterior.mean(rows) + noise * weights - posterior.targets
    allowed = gamma(4 * len(rows) + 200) * scales * (scales @ np.abs(weights))
    return bool(np.isfinite(allowed).all() and (np.abs(residuals) <= allowed).all())
