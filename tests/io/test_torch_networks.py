"""Networks from torch itself. `tests/libraries/run.sh` installs it."""

import numpy as np
import pytest

import gpcert

torch = pytest.importorskip("torch")
nn, utils = torch.nn, torch.nn.utils
prune = pytest.importorskip("torch.nn.utils.prune")
pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*:FutureWarning")

MODEL = {"states": ["x", "y"], "inputs": ["u"], "prior_mean": ["u", "x"], "noise_std": [0, 0]}
SETPOINT = np.array([40.0, -1.0])
POINTS = np.random.default_rng(0).uniform([0, -2], [100, 2], (50, 2))


def applied(network) -> np.ndarray:
    controller = {"type": "network", "network": network, "setpoint": SETPOINT}
    sections = {"model": MODEL, "controller": controller, "domain": {"box": [[0, 100], [-2, 2]]}}
    return gpcert.make_problem(sections).predict(POINTS)[0][:, :1]


def policy(wrap=lambda layer: layer):
    torch.manual_seed(0)
    hidden = nn.Sequential(wrap(nn.Linear(2, 6)), nn.LeakyReLU(0.1, inplace=True), nn.Dropout())
    return nn.Sequential(nn.Flatten(), hidden, nn.Linear(6, 3), nn.Tanh(), nn.Linear(3, 1, False))


def assert_reproduced(network, dtype=torch.float32):
    ours = applied(network)
    theirs = network(torch.tensor(POINTS - SETPOINT, dtype=dtype)).tolist()
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def pruned_twice(layer):
    prune.l1_unstructured(layer, "weight", 0.3)
    prune.random_unstructured(layer, "weight", 0.2)
    return prune.l1_unstructured(layer, "bias", 0.5)


@pytest.mark.parametrize(
    "wrap",
    [
        utils.weight_norm,
        utils.spectral_norm,
        utils.parametrizations.weight_norm,
        utils.parametrizations.spectral_norm,
        utils.parametrizations.orthogonal,
        pruned_twice,
    ],
)
def test_computed_weights_are_read_afresh_and_the_network_is_left_alone(wrap):
    network = policy(wrap).eval()
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
    stored = {name: value.clone() for name, value in network.state_dict().items()}
    attributes = dict(vars(network[1][0]))
    applied(network)
    assert all(value is attributes[name] for name, value in vars(network[1][0]).items())
    assert all(torch.equal(value, stored[name]) for name, value in network.state_dict().items())
    assert_reproduced(network)


def test_a_subclass_that_only_builds_its_layers_is_read():
    class Policy(nn.Sequential):
        def __init__(self):
            super().__init__(nn.Linear(2, 4), nn.Sigmoid(), nn.Linear(4, 1))

    assert_reproduced(Policy())
    assert_reproduced(Policy().double(), torch.float64)


@pytest.mark.parametrize(
    "register",
    [
        lambda network, hook: network.register_forward_hook(hook),
        lambda network, hook: network[1][1].register_forward_hook(hook),
        lambda network, hook: network[2].register_forward_pre_hook(hook),
        lambda network, hook: nn.modules.module.register_module_forward_hook(hook),
        lambda network, hook: nn.modules.module.register_module_forward_pre_hook(hook),
    ],
)
def test_a_hook_is_refused_though_no_sample_shows_its_effect(register):
    network = policy().eval()
    with register(network, lambda *_: None), pytest.raises(gpcert.InputError, match="forward hook"):
        applied(network)
    assert_reproduced(network)


class Linear(nn.Linear):
    def forward(self, x):
        return super().forward(x) + (x[:, :1] == 1.234)


def patched(layer):
    layer.forward = lambda x: nn.Linear.forward(layer, x)
    return layer


def parametrized(layer):
    return utils.parametrize.register_parametrization(layer, "weight", nn.Softplus())


def one_call_late(layer):
    prune.l1_unstructured(utils.weight_norm(layer), "weight_v", 0.3)
    layer.weight_v_orig.data += 1
    return layer


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda _: Linear(2, 6), "module 1.0: cannot match Linear, which has its own forward"),
        (patched, "its own forward"),
        (parametrized, "parametrization Softplus"),
        (one_call_late, "change from one call to the next"),
        (lambda layer: nn.Sequential(layer, nn.GELU()), "cannot match the module GELU"),
    ],
)
def test_what_cannot_be_proved_equal_is_refused(wrap, message):
    with pytest.raises(gpcert.InputError, match=message):
        applied(policy(wrap).eval())


@pytest.mark.parametrize(
    "wrap", [utils.spectral_norm, utils.parametrizations.spectral_norm, lambda layer: layer]
)
def test_what_varies_while_training_is_refused(wrap):
    network = policy(wrap)
    network[1][2].train(not network[1][0].state_dict().keys() - {"weight", "bias"})
    with pytest.raises(gpcert.InputError, match=r"call network\.eval"):
        applied(network)


def test_the_output_is_compared_far_from_the_set_point(monkeypatch):
    monkeypatch.setattr(nn.Identity, "forward", lambda self, x: x.clamp(min=-35))
    with pytest.raises(gpcert.InputError, match="does not reproduce the network"):
        applied(nn.Sequential(nn.Identity(), nn.Linear(2, 1)))
