"""Writers of the LISA Data Challenges' layouts. They do not use jaxemri.

The paths, dtypes and metadata are those that the notebooks of lisa-data-challenge 1.2.5 print for
LDC2_sangria_training_v2.h5 and for the Spritz and Yorsh files.
"""

import h5py
import numpy as np

MOJITO_T0, LASER_FREQUENCY = 97_729_889.328, 2.816e14  # s, Hz
_OBLIQUITY = np.radians(84381.406 / 3600)
# A tuple is a value with its unit.
SANGRIA_CONFIG = {
    "accnoise": 2.4e-15,
    "backlinknoise": 3e-12,
    "readoutnoise": 6.35e-12,
    "dirname": b"v2",
    "dt": (2.5, "s"),  # of the strain, not of /obs/tdi
    "dt_instrument": (0.25, "s"),
    "dt_orbits": (86400.0, "s"),
    "dt_tdi": (5.0, "s"),
    "initial_position": (0.0, "rad"),
    "initial_rotation": (0.0, "rad"),
    "interp_order": 9,
    "nominal_arm_length": (2.5e9, "m"),
    "orbit_type": b"equal_armlength",
    "tdi_kaiser_attenuation": 240,
    "tdi_kaiser_cutoff": 0.05,
    "tdi_kaiser_delay": 161.75,
    "tdi_kaiser_passband": 0.05,
    "tdi_kaiser_stopband": 0.1,
    "travel_time_order": 1,
}


def write_tdi_table(file, name, t, xyz):
    """Write records of shape (N, 1), with attributes as bytes, as `ldc.io.hdf5` does."""
    file[name] = np.rec.fromarrays([t, *xyz], names=["t", "X", "Y", "Z"])[:, None]
    file[name].attrs.update(coord=b"t", dt=t[1] - t[0], t0=t[0], units=b"dimensionless")


def write_catalogue(file, name, columns):
    """Write a mapping from a column's name to its values."""
    file[name] = np.rec.fromarrays(list(columns.values()), names=list(columns))[:, None]


def write_sangria(path, t, xyz, *, generation=1.5, catalogues=None, **config):
    """Write X, Y, Z in fractional frequency with Sangria v2's metadata, and return `path`.

    `catalogues` maps a class of sources, such as "mbhb", to its columns. `config` replaces items
    of /obs/config. With `generation=None` the file states none.
    """
    span = {"t_min": (t[0], "s"), "t_max": (t[-1] + t[1] - t[0], "s")}
    with h5py.File(path, "w") as file:
        write_tdi_table(file, "obs/tdi", t, xyz)
        for name, entry in (SANGRIA_CONFIG | span | config).items():
            value, unit = entry if isinstance(entry, tuple) else (entry, None)
            dataset = file.create_dataset(f"obs/config/{name}", data=value)
            if unit:
                dataset.attrs["units"] = unit
        file["instru/config/LISA_LASER_CENTRAL_FREQUENCY"] = 281600000.0
        file["instru/config/LISA_ORBIT_TYPE_0"] = b"file"
        if generation:
            file["instru/config/TDI_GENERATION"] = generation
        for source_class, columns in (catalogues or {}).items():
            write_catalogue(file, f"sky/{source_class}/cat", columns)
    return path


def write_spritz(path, t, xyz):
    """Write Spritz's metadata: second-generation TDI on Keplerian orbits."""
    return write_sangria(path, t, xyz, generation=2.0, orbit_type=b"keplerian")


def write_yorsh(path, t, components):
    """Write a mapping from a group, such as "instnoise" or "noisefree/emri1", to its X, Y, Z."""
    with h5py.File(path, "w") as file:
        for group, xyz in components.items():
            write_tdi_table(file, f"{group}/tdi", t, xyz)
        names = [name.removeprefix("noisefree/").encode() for name in components if "/" in name]
        write_catalogue(file, "sky/cat", {"Name": names, "Cadence": [5] * len(names)})
    return path


def write_mojito(path, blocks, *, dt, sample_count, positions=None, flagged=slice(0), psd=None):
    """Write an L1 file that starts at `MOJITO_T0`, with the paths of `mojito.writer` 0.5.

    `blocks` are consecutive pieces of X, Y, Z in fractional frequency. `positions` maps times to
    ecliptic positions [m] of shape (axis, spacecraft, time), and `psd` frequencies to A's noise.
    """
    with h5py.File(path, "w") as file:
        file.attrs.update(laser_frequency=LASER_FREQUENCY, pipeline_name="test")
        file.create_group("tdis/sampling").attrs.update(t0=MOJITO_T0, dt=dt, size=sample_count)
        for name in ("X2", "Y2", "Z2", "A2", "E2", "T2", "tdi_flags"):
            dtype = "i8" if name == "tdi_flags" else "f8"
            file.create_dataset(f"tdis/{name}", (sample_count,), dtype, chunks=True)
        file["tdis/tdi_flags"][flagged] = 1
        offset = 0
        for block in blocks:
            for name, column in zip("XYZ", block, strict=True):
                file[f"tdis/{name}2"][offset : offset + len(column)] = LASER_FREQUENCY * column
            offset += block.shape[1]
        if positions:
            t = MOJITO_T0 + 5e5 * np.arange(-4, sample_count * dt // 5e5 + 6)
            cos, sin = np.cos(_OBLIQUITY), np.sin(_OBLIQUITY)
            to_icrs = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
            for index, icrs in enumerate(np.einsum("ij,jst->sti", to_icrs, positions(t)), 1):
                file[f"orbits/sc_position_{index}"] = icrs
            file.create_group("orbits/sampling").attrs.update(t0=t[0], dt=5e5, size=len(t))
        if psd:
            group, f = file.create_group("noise_estimates"), np.geomspace(1e-5, 1, 400)
            group.create_group("log_frequency_sampling").attrs.update(fmin=f[0], fmax=1, size=400)
            covariance = np.asarray(psd(f))[None, :, None, None] * np.eye(3, dtype=complex)
            group["AET"] = LASER_FREQUENCY**2 * covariance
    return path
