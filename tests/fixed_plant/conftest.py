from dataclasses import replace

import pytest

import gpcert
from gpcert.app.demos.plants import PLANTS


@pytest.fixture(scope="session")
def rig():
    """The demo's pendulum with a tenth of its noise."""
    return replace(PLANTS["pendulum"], noise_std=(0.0005, 0.002))


@pytest.fixture(scope="session")
def fixed(rig):
    return replace(rig.problem(), uncertainty="fixed")


@pytest.fixture(scope="session")
def reached(fixed):
    return gpcert.reach(fixed)


@pytest.fixture(scope="session")
def basin(fixed):
    return gpcert.stability(fixed)
