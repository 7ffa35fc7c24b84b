"""Options that several commands share."""

import pytest

from jaxemri.cli import main
from jaxemri.errors import InputError

from support import EXAMPLES

DATA_OPTIONS = "--data-start 100 --data-stop 9e5 --dt 15 --filter-phase causal --keep-binaries"
DATA_KEYWORDS = {
    "start": 100,
    "stop": 9e5,
    "dt": 15,
    "filter_phase": "causal",
    "remove_binaries": False,
}


@pytest.mark.parametrize(("options", "expected"), [("", {}), (DATA_OPTIONS, DATA_KEYWORDS)])
def test_data_options_reach_read(options, expected, tmp_path, monkeypatch):
    calls = []

    def record_read(path, detector, **keywords):
        calls.append(keywords)
        raise InputError("the command ends here")

    monkeypatch.setattr("jaxemri.data.reading.read", record_read)
    arguments = ["data.h5", "--prior", str(EXAMPLES / "paper.toml"), "--out", str(tmp_path)]
    assert main(["search", *arguments, *options.split()]) == 1
    assert calls == [expected]
