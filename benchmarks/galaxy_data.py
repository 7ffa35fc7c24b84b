"""Test data for the Galaxy's removal, made by other codes. Needs jaxgb and pandas.

The binaries come from jaxgb, on the equal-arm orbits of lisaorbits. Their frequencies are
log-normal about 2.5 mHz, their SNRs follow N(> SNR) ~ 1 / SNR from 5 to 1,000, and they lie
near the Galactic plane. The mergers are IMRPhenomA waveforms (Ajith et al. 2008, arXiv:0710.2335).
"""

import jax
import numpy as np
from jaxgb.jaxgb import JaxGB
from lisaorbits import EqualArmlengthOrbits

import jaxemri as je
from jaxemri.detectors.detector import XYZ_TO_AET

SOLAR_MASS_SECONDS = 4.925491e-6
# Rows are the Galactic axes in ICRS (Hipparcos catalogue, volume 1, equation 1.5.11).
GALACTIC_AXES = np.array(
    [
        [-0.0548755604, -0.8734370902, -0.4838350155],
        [0.4941094279, -0.4448296300, 0.7469822445],
        [-0.8676661490, -0.1980763734, 0.4559837762],
    ]
)
BATCH_SIZE = 250


def draw_parameters(random, count):
    """Return jaxgb's (f0, fdot, amplitude, ra, dec, psi, inclination, phase) for each binary."""
    frequency = np.clip(2.5e-3 * np.exp(0.55 * random.normal(size=count)), 3e-4, 1.6e-2)
    mass = SOLAR_MASS_SECONDS * random.uniform(0.2, 0.8, count)
    chirp_rate = 96 / 5 * np.pi ** (8 / 3) * mass ** (5 / 3) * frequency ** (11 / 3)
    longitude, latitude = random.laplace(0, 0.6, count), random.laplace(0, 0.1, count)
    cos = np.cos(latitude)
    x, y, z = GALACTIC_AXES.T @ [cos * np.cos(longitude), cos * np.sin(longitude), np.sin(latitude)]
    psi, phase = random.uniform(0, 2 * np.pi, (2, count))
    inclination = np.arccos(random.uniform(-1, 1, count))
    columns = (np.full(count, 1e-22), np.arctan2(y, x), np.arcsin(z), psi, inclination, phase)
    return np.column_stack([frequency, chirp_rate, *columns])


def make_galaxy(random, sample_count, dt, count=3000, snr_index=1.0):
    """Return first-generation A, E and T of `count` binaries. SNRs are against the design PSD.

    N(> SNR) is proportional to SNR^-`snr_index`.
    """
    duration = sample_count * dt
    band_size = 128 if duration < je.YEAR else 1024
    generator = JaxGB(EqualArmlengthOrbits(), t_obs=duration, n=band_size)
    get_tdi = jax.jit(lambda batch: generator.get_tdi(batch, 1.5, "XYZ"))
    parameters = draw_parameters(random, -(-count // BATCH_SIZE) * BATCH_SIZE)
    xyz = np.concatenate([get_tdi(x) for x in parameters.reshape(-1, BATCH_SIZE, 8)], axis=1)
    aet, frequency = np.tensordot(XYZ_TO_AET, xyz[:, :count], 1), parameters[:count, 0]
    snr = random.uniform(1000**-snr_index, 5**-snr_index, count) ** (-1 / snr_index)
    power = 4 / duration * (np.abs(aet[:2]) ** 2).sum((0, 2)) / np.asarray(je.LISA().psd(frequency))
    aet *= (snr / np.sqrt(power))[:, None]
    bins = np.asarray(generator.get_kmin(frequency))[:, None] + np.arange(band_size)
    spectra = np.zeros((3, sample_count // 2 + 1), complex)
    for spectrum, channel in zip(spectra, aet, strict=True):
        np.add.at(spectrum, bins, channel)
    return np.fft.irfft(spectra / dt, sample_count)


def make_merger(random, sample_count, dt, total_mass, snr, merger_time):
    """Return first-generation A and E of one merger, in the long-wavelength limit.

    The antenna pattern is constant. The inspiral begins at most 90 days before `merger_time`.
    """
    padded_count = 2 ** int(np.log2(120 * 86400 / dt) + 1)
    f = np.fft.rfftfreq(padded_count, dt)[1:]
    eta = random.uniform(0.16, 0.25)
    x = np.pi * SOLAR_MASS_SECONDS * total_mass * f
    # Tables I and II of the paper: each quantity is a quadratic in the symmetric mass ratio.
    merger, ringdown, width, cutoff = (
        np.polyval(row, eta)
        for row in (
            (2.9740e-1, 4.4810e-2, 9.5560e-2),
            (5.9411e-1, 8.9794e-2, 1.9111e-1),
            (5.0801e-1, 7.7515e-2, 2.2369e-2),
            (8.4845e-1, 1.2848e-1, 2.7299e-1),
        )
    )
    phase_coefficients = {
        0: (1.7516e-1, 7.9483e-2, -7.2390e-2),
        2: (-5.1571e1, -1.7595e1, 1.3253e1),
        3: (6.5866e2, 1.7803e2, -1.5972e2),
        4: (-3.9031e3, -7.7493e2, 8.8195e2),
        6: (-2.4874e4, -1.4892e3, 4.4588e3),
        7: (2.5196e4, 3.3970e2, -3.9573e3),
    }
    phase = sum(np.polyval(c, eta) * x ** ((k - 5) / 3) for k, c in phase_coefficients.items())
    delay = -np.gradient(phase / eta, f) / (2 * np.pi)
    delay -= np.interp(ringdown, x, delay)
    lorentzian = (ringdown / merger) ** (-2 / 3) / (1 + (2 * (x - ringdown) / width) ** 2)
    amplitude = np.where(x < merger, (x / merger) ** (-7 / 6), (x / merger) ** (-2 / 3))
    amplitude = np.where(x < ringdown, amplitude, lorentzian) * np.exp(-((x / cutoff) ** 8))
    lead = 90 * 86400  # s before the merger, at which the inspiral begins
    amplitude *= np.sin(np.pi / 2 * np.clip((lead - delay) / (0.3 * lead), 0, 1)) ** 2
    phase = phase / eta - f * np.interp(ringdown, x, np.gradient(phase / eta, f))
    arm_phase = 2 * np.pi * f * je.LISA.arm
    spectrum = (
        amplitude * arm_phase * np.sin(arm_phase) * np.exp(-1j * (phase + 2 * np.pi * f * lead))
    )
    spectrum *= np.exp(-((f / 0.025) ** 8))  # below the first null of the design PSD
    polarisation = np.array([1, 1j * random.uniform(-1, 1)]) * np.exp(2j * np.pi * random.random())
    spectra = np.pad(np.outer(polarisation, spectrum), ((0, 0), (1, 0)))
    power = 4 * dt / padded_count * np.sum(np.abs(spectra[:, 1:]) ** 2 / je.LISA().psd(f))
    signal = np.fft.irfft(spectra * snr / np.sqrt(float(power)), padded_count)
    series, start = np.zeros((2, sample_count)), round((merger_time - lead) / dt)
    indices = np.arange(max(start, 0), min(start + padded_count, sample_count))
    series[:, indices] = signal[:, indices - start]
    return series
