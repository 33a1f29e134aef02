"""A graph's values at a pack of points, in compiled code. For estimates only."""

from typing import Any

import numpy as np

from gpcert._base.values import Array
from gpcert._jit import simd_math  # noqa: F401 (it registers NumPy's functions)
from gpcert._jit.compiled import compiled, compiled_inline
from gpcert._jit.simd import Simd, broadcast, load, store
from gpcert.model.formula.graph import CLIP, COS, EXP, LINEAR, LOG, POWER, PRODUCT, SIN, TANH


@compiled
def evaluate_pack(nodes: Any, edges: Any, values: Array) -> None:
    """Fill the block `values`, a row for each node, but for variables and uncertain nodes."""
    for number in range(len(nodes)):
        node = nodes[number]
        sources = edges[node["first"] : node["stop"]]
        if node["op"] == LINEAR:
            total = broadcast(node["a"])
            for edge in sources:
                total += edge["weight"] * load(values, edge["source"])
            store(values, number, total)
        elif node["op"] == PRODUCT:
            left, right = load(values, sources[0]["source"]), load(values, sources[1]["source"])
            store(values, number, left * right)
        elif len(sources):
            store(values, number, _applied(node, load(values, sources[0]["source"])))


@compiled_inline
def _applied(node: Any, x: Simd) -> Simd:
    op = node["op"]
    if op == CLIP:
        return min(max(x, node["a"]), node["b"])
    if op == POWER:
        return x ** node["a"]
    if op == SIN:
        return np.sin(x)
    if op == COS:
        return np.cos(x)
    if op == TANH:
        return np.tanh(x)
    if op == EXP:
        return np.exp(x)
    return np.log(x) if op == LOG else broadcast(np.nan)
