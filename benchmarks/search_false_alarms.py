"""Whether false-alarm probabilities are uniform in pure noise, and the bound is conservative.

    python benchmarks/search_false_alarms.py examples/paper.toml --calibration 100 --runs 50

It calibrates, then searches other noise. A second run resumes where the first stopped.
"""

import argparse
import json
from pathlib import Path

import jax
import numpy as np
from scipy.stats import kstest

import jaxemri as je
from jaxemri.searches.plan import SearchPlan
from jaxemri.searches.significance import FalseAlarmModel


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prior", type=Path)
    parser.add_argument("--calibration", type=int, default=100, help="runs to calibrate on")
    parser.add_argument("--runs", type=int, default=50, help="runs to test on")
    arguments = parser.parse_args()
    prior = je.Prior.read(arguments.prior)
    directory = Path(__file__).parent / "results" / f"false-alarms-{arguments.prior.stem}"

    def simulate_noise(seed):
        return je.simulate(None, duration=je.HALF_YEAR, key=jax.random.key(seed))

    calibration = je.calibrate(
        simulate_noise(0), prior, runs=arguments.calibration, calibrations=directory
    )
    log = directory / "tests.jsonl"
    log.touch()
    for run in range(len(log.read_text().splitlines()), arguments.runs):
        result = je.search(
            simulate_noise(5000 + run), prior, key=jax.random.key(run), calibrations=directory
        )
        with log.open("a") as file:
            print(json.dumps(result.candidates[0].to_dict()), file=file)

    rows = [json.loads(line) for line in log.read_text().splitlines()]
    # The peaks do not depend on the calibration, so a longer one can be applied to the same runs.
    plan = SearchPlan.from_data(simulate_noise(0), prior, 1.0)
    model = FalseAlarmModel(plan, calibration)
    probabilities = np.array([model.compute_probability(row["snr"] ** 2) for row in rows])
    bound = plan.volume.find_threshold(0.01) ** 0.5
    print(f"uniform on {len(rows)} runs: p = {kstest(probabilities, 'uniform').pvalue:.3f}")
    print(f"detections at 1%: {np.sum(probabilities < 0.01)}")
    print(f"SNR in noise: median {np.median([row['snr'] for row in rows]):.2f}, ", end="")
    print(f"at most {max(row['snr'] for row in rows):.2f}")
    print(f"SNR at 1%: calibrated {calibration.threshold(0.01) ** 0.5:.2f}, bound {bound:.2f}")


if __name__ == "__main__":
    main()
