"""Time and peak memory of `jaxemri forecast`, from cold, and a summary of its output.

    python benchmarks/forecast_catalogue.py [CATALOG.csv]

Without an argument it repeats the example catalogue 200 times. If the catalogue has the column
SNR_tot of Babak et al. (2017), the SNRs are compared with it.
"""

import collections
import csv
import sys
import tempfile
from pathlib import Path

import numpy as np
from yardstick import measure_yardstick, run_command

EXAMPLES = Path(__file__).parent.parent / "examples"
NOISE_OF_2017 = ("--psd", EXAMPLES / "lisa-2017-sensitivity.txt", "--psd-kind", "sensitivity")
CASES = [
    ("LISA, SNR only", 1, ("--snr-only",)),
    ("LISA, SNR only, ten times the rows", 10, ("--snr-only",)),
    ("LISA of 2017, SNR only", 1, ("--snr-only", *NOISE_OF_2017)),
    ("LISA, with errors", 1, ()),
    ("TianQin, with errors", 1, ("--detector", "tianqin")),
]


def summarize_forecast(path):
    with path.open(encoding="utf-8", newline="") as file:
        rows = [(row["status"], row["snr"], row.get("SNR_tot")) for row in csv.DictReader(file)]
    statuses, *snrs = zip(*rows, strict=True)
    actual, published = (np.array([float(cell or "nan") for cell in cells]) for cells in snrs)
    text = f"{np.isfinite(actual).sum()} finite SNRs of {len(rows)}"
    text += f", {dict(collections.Counter(statuses))}"
    if (loud := published > 15).any():
        ratio = np.median(actual[loud]) / np.median(published[loud])
        text += f", median SNR over the catalogue's {ratio:.3f}"
    return text


def main():
    path, repeats = (Path(sys.argv[1]), 1) if sys.argv[1:] else (EXAMPLES / "catalogue.csv", 200)
    header, *rows = path.read_text().splitlines()
    measured = []
    with tempfile.TemporaryDirectory() as directory:
        catalogue, out = Path(directory, "catalogue.csv"), Path(directory, "forecast.csv")
        for name, times, options in CASES:
            catalogue.write_text("\n".join([header, *rows * repeats * times]))
            seconds, peak = run_command("forecast", catalogue, "--out", out, *options)
            measured.append((name, seconds))
            print(
                f"{name}: {seconds:.1f} s of CPU, {peak:.2f} GB; {summarize_forecast(out)}",
                flush=True,
            )
    # W comes last, because a child's peak memory starts from that of its parent.
    print(f"W = {measure_yardstick():.2f} s")
    for name, seconds in measured:
        print(f"{name}: {seconds / measure_yardstick():.1f} W")


if __name__ == "__main__":
    main()
