"""`--cluster HOST:PORT`, with processes on loopback."""

import os
import socket
import subprocess
import sys

SCRIPT = """
import argparse, sys, jax
from jaxemri.cli.cluster import add_cluster_options, join_cluster
parser = argparse.ArgumentParser()
add_cluster_options(parser)
with join_cluster(parser.parse_args()):
    print(jax.config.values["jax_cuda_visible_devices"], file=sys.__stdout__)
"""


def test_processes_that_see_the_same_gpus_get_one_each():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_COORDINATOR_BIND_ADDRESS": address,
        "no_proxy": "127.0.0.1",
    }
    processes = [
        subprocess.Popen(
            [
                sys.executable,
                "-c",
                SCRIPT,
                f"--cluster={address}",
                "--processes=3",
                f"--rank={rank}",
            ],
            env=environment | {"CUDA_VISIBLE_DEVICES": visible_gpus},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank, visible_gpus in enumerate(["0,1", "2", "0,1"])
    ]
    try:
        outputs = [process.communicate(timeout=120)[0].split()[-1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert outputs == ["0", "all", "1"]
