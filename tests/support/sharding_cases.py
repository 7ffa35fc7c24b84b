"""Batches whose answers must not depend on the devices. Run as a script, it prints them as JSON."""

import json

import jax
import jax.numpy as jnp
import numpy as np

import jaxemri as je
from jaxemri._jax.batching import map_in_chunks
from jaxemri.waveform.per_source import per_source


@per_source(chunk=2)
def device_and_square(source):
    within_mesh = not jax.sharding.get_abstract_mesh().empty
    device = jax.lax.axis_index("batch") if within_mesh else -1
    return (jnp.asarray(device), source.mu**2), jnp.zeros((), int)


def answers():
    others = dict.fromkeys(je.PARAMETERS, 0.3) | {"M": 1e6, "nu0": 1e-3}
    sources = je.Source(**others | {"mu": np.arange(1.0, 12)})
    devices, squares = device_and_square(sources)
    last = jax.local_devices()[-1]
    placed = jax.device_put(sources, last)
    assert not squares.committed and device_and_square(placed)[1].devices() == {last}

    def nested(x):
        return map_in_chunks(lambda row: map_in_chunks(jnp.sin, row, 2), x, 2).sum()

    settings = je.SwarmSettings(iterations=20)
    box = -np.ones(3), np.ones(3)
    swarm = je.swarm(lambda x: -(x @ x), *box, key=jax.random.key(0), runs=2, settings=settings)
    results = {
        "devices": devices,
        "squares": squares,
        "under_jit": jax.jit(lambda placed: device_and_square(placed)[1])(placed),
        "gradient": jax.jit(jax.grad(nested))(np.arange(35.0).reshape(7, 5)),
        "swarm": swarm.particle_positions,
    }
    return {name: np.asarray(values).tolist() for name, values in results.items()}


if __name__ == "__main__":
    print(json.dumps(answers()))
