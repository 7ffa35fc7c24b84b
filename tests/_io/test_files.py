import os
import tracemalloc

import pytest

from jaxemri import InputError
from jaxemri._io.files import read_toml, write_json


def test_oversized_toml_file_is_rejected_without_reading_it(tmp_path):
    path = tmp_path / "prior.toml"
    path.touch()
    os.truncate(path, 2**31)  # sparse, so it takes no disk space
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"prior\.toml exceeds the limit of 8,000,000"):
            read_toml(path, ["prior"])
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 50e6


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_toml_is_read_with_any_newline_and_byte_order_mark(tmp_path, encoding, newline):
    path = tmp_path / "prior.toml"
    path.write_text("[prior]  # µ\nmu = 10\n", encoding=encoding, newline=newline)
    assert read_toml(path, ["prior", "model"]) == {"prior": {"mu": 10}, "model": {}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[prior]".encode("utf-16"), "not UTF-8"),
        ("[prior]\nmu =\u00a010".encode(), r"line 2.*xa0"),
        (b"[prior]\nmu = " + b"[" * 5000, "not valid TOML"),
        (b"[prior]\nmu = " + b"1" * 5000, "not valid TOML"),
    ],
    ids=["utf-16", "no-break space", "deep nesting", "long integer"],
)
def test_invalid_toml_raises_input_error(tmp_path, content, message):
    (tmp_path / "prior.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_toml(tmp_path / "prior.toml", ["prior"])


def test_output_never_replaces_directory_or_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    for path, kind in ((tmp_path, "directory"), (f"{tmp_path}/new/", "directory"), (pipe, "pipe")):
        with pytest.raises(InputError, match=f"a {kind}, but the output"):
            write_json(path, {})
    assert list(tmp_path.iterdir()) == [pipe]
    assert pipe.is_fifo()
