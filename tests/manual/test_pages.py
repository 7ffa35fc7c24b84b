"""The manual's examples run, page by page: `pytest tests/manual`.

Every Python and shell block runs, unless `<!--- skip: next -->` stands before it.
"""

import functools
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import h5py
import matplotlib.pyplot as plt
import numpy as np
import pytest
from sybil import Sybil
from sybil.parsers.markdown import CodeBlockParser, PythonCodeBlockParser, SkipParser

import jaxemri as je
from jaxemri.detectors.detector import XYZ_TO_AET

from support import EXAMPLES, FIXTURES
from support.challenge_files import write_sangria
from support.instrument import draw_aperiodic_noise

ROOT = EXAMPLES.parent
API = ROOT / "docs" / "api.md"
PAGES = [ROOT / "README.md", *sorted(API.parent.glob("*.md"))]


@functools.cache  # the pages share a directory, and several give the same costly command
def run_command(line):
    directories = {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
        "XDG_CACHE_HOME": str(Path("cache").resolve()),
    }
    subprocess.run(line, shell=True, check=True, env=os.environ | directories)


def run_commands(example):
    for line in example.parsed.splitlines():
        run_command(line)


MANUAL = Sybil([PythonCodeBlockParser(), CodeBlockParser("sh", run_commands), SkipParser()])


def run_page(path, names):
    document = MANUAL.parse(path)
    document.namespace.update(names)
    for example in document.examples():
        example.evaluate()
    return document.namespace


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    """What the examples start from, in a directory with the files that a reader would bring."""
    plt.switch_backend("agg")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("manual"))
        shutil.copytree(EXAMPLES, "examples")
        shutil.copy(FIXTURES / "data" / "orbits-keplerian.h5", "orbits.h5")
        f = np.geomspace(1e-4, 0.05, 200)
        psd = je.LISA().psd(f)
        np.savetxt("psd.csv", np.c_[f, psd], delimiter=",")
        np.savetxt("curve.txt", np.c_[f, je.TianQin().sensitivity(f)])
        noise = draw_aperiodic_noise(je.LISA(generation=2), 50_000, 5.0, np.random.default_rng(0))
        xyz = XYZ_TO_AET.T @ noise
        write_sangria("LDC2_spritz.h5", 8.9e6 + 5.0 * np.arange(50_000), xyz, generation=2.0)
        with h5py.File("orbits.h5") as file:
            positions = file["tcb/x"][()]
        yield run_page(API, {"f": f, "psd": psd, "xyz": xyz, "positions": positions})


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_page_examples_run(path, names):
    run_page(path, names)
    plt.close("all")


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_page_links_resolve(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
        page = path.parent / (target or path.name)
        assert page.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", page.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_api_page_has_every_public_name():
    assert not set(je.__all__) - set(re.findall(r"`(\w+)", API.read_text("utf-8")))
