"""The time and memory that `jaxemri.read` takes for a file of the size of Mojito's official one.

    python benchmarks/data_mojito.py [--directory DIR]

Writes 252,465,200 samples of noise at 0.25 s (6 GB, uncompressed) to a temporary directory, reads
them in a new process, and deletes them. Each sample at 5 s is repeated, which is cheap to write.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import jaxemri as je
from jaxemri.detectors.detector import XYZ_TO_AET

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.challenge_files import write_mojito
from support.instrument import draw_aperiodic_noise

SAMPLE_COUNT, DT, FACTOR = 252_465_200, 0.25, 20
DETECTOR = je.LISA(generation=2, foreground_years=2.0)


def write_file(path):
    # Drawn at a length that the FFT handles quickly, and then cut.
    aet = draw_aperiodic_noise(DETECTOR, 12_800_000, FACTOR * DT, np.random.default_rng(0))
    xyz = XYZ_TO_AET.T @ aet[:, : SAMPLE_COUNT // FACTOR]
    blocks = (block.repeat(FACTOR, axis=1) for block in np.array_split(xyz, 200, axis=1))
    metadata = {"positions": DETECTOR.compute_positions, "psd": DETECTOR.as_designed().psd}
    write_mojito(path, blocks, dt=DT, sample_count=SAMPLE_COUNT, **metadata)


def measure_read(path):
    print(je.read(path))
    # Unlike ru_maxrss, this does not include the parent's memory.
    peak_kilobytes = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    print(f"{time.process_time():.0f} s of CPU, {1024e-9 * peak_kilobytes:.2f} GB at the peak")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--directory", help="where the temporary file is written")
    with tempfile.TemporaryDirectory(dir=parser.parse_args().directory) as directory:
        for step in (write_file, measure_read):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(step, (Path(directory, "mojito.h5"),))
                pool.close()
                pool.join()


if __name__ == "__main__":
    main()
