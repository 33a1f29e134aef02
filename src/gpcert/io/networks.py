"""Networks from JSON files."""

import json
from pathlib import Path

from gpcert.control.laws import Layer, NetworkLaw
from gpcert.errors import located
from gpcert.files import read_text


def read_network(path: Path) -> NetworkLaw:
    with located(path):
        return NetworkLaw(
            tuple(Layer(**keys) for keys in json.loads(read_text(path, 2**25))["layers"])
        )
