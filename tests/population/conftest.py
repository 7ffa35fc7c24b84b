import pytest

import jaxemri.population as jp

from support.population import POPULATION, create_events, create_injections


@pytest.fixture(scope="session")
def events():
    return create_events()


@pytest.fixture(scope="session")
def selection():
    return jp.found_injections(POPULATION, *create_injections())
