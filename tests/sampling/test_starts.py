"""Starting points from a search's result file."""

import json

import pytest

import jaxemri as je
from jaxemri.sampling.starts import list_starting_sources, read_candidates


def create_entry(source, **fields):
    return {"source": {name: float(value) for name, value in source.to_dict().items()}, **fields}


def test_only_close_secondary_peaks_are_tried(ldc1_2, tmp_path):
    peaks = [
        create_entry(ldc1_2.replace(mu=mu), snr=snr) for mu, snr in ((29.1, 45.0), (29.2, 49.8))
    ]
    document = {"candidates": [create_entry(ldc1_2, snr=50.0, secondary_peaks=peaks)]}
    (tmp_path / "result.json").write_text(json.dumps(document))
    sources = list_starting_sources(read_candidates(tmp_path / "result.json")[0])
    assert [float(source.mu) for source in sources] == [float(ldc1_2.mu), 29.2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        ("[]", "no list of"),
        ('{"candidates": []}', "no candidate"),
        ('{"format_version": 99, "candidates": [{}]}', "format version 99"),
        ('{"candidates": [{"snr": 3}]}', "needs a"),
        ('{"candidates": [{"source": {"mu": 10}}]}', "lacks M"),
    ],
)
def test_invalid_result_file_is_named_with_its_error(text, message, tmp_path):
    (tmp_path / "result.json").write_text(text)
    with pytest.raises(je.InputError, match=f"result.json.*{message}"):
        read_candidates(tmp_path / "result.json")
