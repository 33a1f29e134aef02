"""Networks from torch, which are read without being changed.

A module that runs a user's own code is refused: testing it at some inputs could not show that it
acts like plain layers at all of them.
"""

import sys
from collections.abc import Iterator
from typing import Any

from gpcert._base.errors import located
from gpcert._base.values import Array, as_array, require
from gpcert.io.networks.layers import NetworkBuilder, require_outputs
from gpcert.model.control.laws import NetworkLaw
from gpcert.model.sets.box import Box

_ACTIVATIONS: dict[str, Any] = {
    "ReLU": "relu",
    "LeakyReLU": "relu",
    "Tanh": "tanh",
    "Sigmoid": "sigmoid",
}
_KNOWN = ("Sequential", "Linear", *_ACTIVATIONS, "Identity", "Flatten", "Dropout")
# The attributes that torch uses to compute an output. Overriding any of them may change it.
_CALLED = frozenset(
    {"forward", "__call__", "_call_impl", "_wrapped_call_impl", "__iter__", "__getattr__"}
    | {"__getattribute__", "__setattr__", "weight", "bias", "compute_weight", "apply_mask"}
)
# The hooks of these modules set a weight from other parameters, whatever the input is.
_WEIGHT_HOOKS = tuple(
    f"torch.nn.utils.{name}" for name in ("weight_norm", "spectral_norm", "prune")
)


def read_torch(network: Any, errors: Box) -> NetworkLaw:
    """`errors` holds the inputs at which the result is compared with the network itself."""
    torch: Any = sys.modules.get("torch")
    require(
        torch is not None and isinstance(network, torch.nn.Module),
        f"a network is a file name or a torch.nn.Sequential, not a {_name(network)}",
    )
    shared = torch.nn.modules.module
    require(
        not shared._global_forward_hooks and not shared._global_forward_pre_hooks,
        "a global forward hook is registered with torch, and may change any output; remove it",
    )
    for place, module in network.named_modules():
        with located(f"module {place}" if place else "network"):
            _require_only_torch(module)
    with torch.no_grad():
        copied, built, width = _shallow_copy(network), NetworkBuilder(), errors.dimension
        like = torch.zeros(0, dtype=torch.float64)
        for module in _flattened(copied):
            if (kind := _kind(module)) == "Linear":
                weight, bias = _effective_weights(module)
                built.multiply(as_array("weight", weight, (None, width)))
                like, width = module.weight, len(weight)
                if bias is not None:
                    built.add(bias)
            elif kind in _ACTIVATIONS:
                leak = module.negative_slope if kind == "LeakyReLU" else 0.0
                built.activate(_ACTIVATIONS[kind], width, leak)
        law = NetworkLaw(tuple(built.layers))

        def output(point: Array) -> Any:
            return copied(like.new_tensor(point[None])).tolist()

        require_outputs(law, errors, output, torch.finfo(like.dtype).eps)
    return law


def _require_only_torch(module: Any) -> None:
    replaced = _replaced(module) | (_CALLED - {"weight", "bias"}) & vars(module).keys()
    require(
        not replaced,
        f"cannot match {_name(module)}, which has its own {', '.join(sorted(replaced))}; "
        "give its layers as a torch.nn.Sequential, or export it as ONNX",
    )
    hooks = list(module._forward_pre_hooks.values())
    require(
        not module._forward_hooks
        and all(_origin(h).__module__ in _WEIGHT_HOOKS and not _replaced(h) for h in hooks),
        f"{_name(module)} has a forward hook, which may change its output; remove it. "
        "Only the hooks of weight_norm, spectral_norm and pruning are matched",
    )
    kinds = {_kind(part) for part in (module, *hooks)}
    for kind in kinds & {"Dropout", "SpectralNorm", "_SpectralNorm"}:
        require(
            not module.training,
            f"{kind.lstrip('_')} changes from call to call while training; call network.eval()",
        )
    if _kind(module) == "ParametrizationList":
        for step in module:
            require(
                _origin(step).__module__ == "torch.nn.utils.parametrizations",
                f"cannot match the parametrization {_name(step)}; fix its value with "
                "torch.nn.utils.parametrize.remove_parametrizations",
            )


def _name(value: object) -> str:
    return type(value).__name__


def _is_torch(cls: type) -> bool:
    return cls.__module__.startswith("torch.nn.")


def _origin(value: object) -> type:
    """The torch class that `value` derives from, ignoring those that parametrizing generates."""
    bases = (base for base in type(value).__mro__ if _is_torch(base))
    return next((base for base in bases if not base.__name__.startswith("Parametrized")), object)


def _kind(value: object) -> str:
    return _origin(value).__name__


def _replaced(value: object) -> set[str]:
    """The attributes in `_CALLED` that a user's subclass overrides."""
    added = (base for base in type(value).__mro__[:-1] if not _is_torch(base))
    return {name for base in added for name in _CALLED & vars(base).keys()}


def _shallow_copy(module: Any) -> Any:
    """A copy that shares the parameters, and on which hooks may set the weights.

    `copy` and `deepcopy` both fail on some modules whose weights are computed.
    """
    copied = object.__new__(type(module))
    children = {
        name: _shallow_copy(child) for name, child in module._modules.items() if child is not None
    }
    vars(copied).update(vars(module), _modules=children, _compiled_call_impl=None)
    return copied


def _flattened(module: Any) -> Iterator[Any]:
    require(
        _kind(module) in _KNOWN,
        f"cannot match the module {_name(module)}; known: {', '.join(_KNOWN)}",
    )
    if _kind(module) != "Sequential":
        yield module
        return
    for child in module:
        yield from _flattened(child)


def _effective_weights(linear: Any) -> list[Any]:
    """The weight and bias that the next call would use. They are stale until the hooks have run."""
    calls = []
    for _ in range(len(linear._forward_pre_hooks) + 1):
        for hook in linear._forward_pre_hooks.values():
            hook(linear, ())
        tensors = linear.weight, linear.bias
        for name in map(_name, tensors):
            require(name in ("Parameter", "Tensor", "NoneType"), f"cannot match a {name} as weight")
        calls.append([None if tensor is None else tensor.tolist() for tensor in tensors])
    require(
        all(call == calls[0] for call in calls[1:]),
        "a Linear's weights change from one call to the next; call the network until they settle",
    )
    return calls[0]
