"""`jaxemri sample` on LDC1-2 at SNR 50, from cold: its cost in W, its checks and its widths."""

import json
import tempfile
from pathlib import Path

from yardstick import measure_yardstick, run_command

import jaxemri as je

ROOT = Path(__file__).parent.parent
FISHER = json.loads((ROOT / "tests/fixtures/detectors/fisher_ldc1_2.json").read_text())["sigma"]

with tempfile.TemporaryDirectory() as name:
    directory = Path(name)
    data, start = directory / "data.h5", directory / "result.json"
    run_command("simulate", ROOT / "examples/ldc1-2.toml", "--out", data)
    source = {key: float(value) for key, value in je.read(data).sources[0].to_dict().items()}
    start.write_text(json.dumps({"candidates": [{"source": source}]}))
    prior = ROOT / "examples/paper.toml"
    seconds, memory = run_command(
        "sample", data, "--prior", prior, "--start", start, "--out", directory
    )
    summary = json.loads((directory / "summary.json").read_text())

print(f"{seconds:.0f} s of CPU and {memory:.1f} GB; W = {measure_yardstick():.2f} s")
print(f"that is {seconds / measure_yardstick():.0f} W")
print("modes:", *(f"{mode['weight']:.2f}" for mode in summary["modes"]))
print("parameter  R-hat    ESS  std over the reference Fisher error: all modes, the heaviest")
for name, row in summary["parameters"].items():
    ratios = row["std"] / FISHER[name], summary["modes"][0]["std"][name] / FISHER[name]
    print(f"{name:>9}  {row['r_hat']:.4f} {row['ess']:5.0f}  {ratios[0]:6.2f} {ratios[1]:6.2f}")
