"""Noise, glitches and gaps that are generated independently of jaxemri's own noise and masks."""

import numpy as np


def draw_aperiodic_noise(detector, sample_count, dt, rng):
    """Return A, E and T, cut from a series of twice the length so that they are not periodic."""
    fft_size = 2 * sample_count
    f = np.fft.rfftfreq(fft_size, dt)[1:]
    psd = np.array([detector.psd(f, channel) for channel in "AAT"])
    spectrum = rng.normal(size=(3, len(f), 2)) @ [1, 1j] * np.sqrt(psd * fft_size / (4 * dt))
    return np.fft.irfft(np.pad(spectrum, ((0, 0), (1, 0))), fft_size)[:, :sample_count]


def make_glitch(detector, sample_count, dt, t0, rise_time, snr, angle):
    """Return A and E for one shapelet of test-mass acceleration at `t0`, scaled to `snr`."""
    start_index, width = max(int(t0 / dt) - 64, 0), int(40 * rise_time / dt) + 256
    t = np.maximum(dt * np.arange(start_index, start_index + width) - t0, 0) / rise_time
    velocity_step = np.diff(1 - (1 + t) * np.exp(-t), prepend=0)
    # The TDI delays are applied in the frequency domain.
    f = np.fft.rfftfreq(width, dt)[1:]
    delay = np.exp(-2j * np.pi * f * detector.arm)
    tdi = (1 + delay**2) * (1 - delay**2) * (1 - delay**4) ** (detector.generation - 1)
    spectrum = np.fft.rfft(velocity_step)[1:] * tdi / (1 - np.exp(-2j * np.pi * f * dt))
    spectrum *= np.cos(np.pi * f * dt) ** 4  # an anti-aliasing filter
    shape = np.fft.irfft(np.r_[0, spectrum], width)
    shape -= shape[0]
    padded_f = np.fft.rfftfreq(2**16, dt)[1:]
    power = np.abs(np.fft.rfft(shape, 2**16)[1:]) ** 2 / np.asarray(detector.psd(padded_f))
    series = np.zeros(sample_count + width)
    series[start_index : start_index + width] = (
        shape * snr / np.sqrt(4 * dt / 2**16 * power[padded_f < 0.02].sum())
    )
    return np.outer([np.cos(angle), np.sin(angle)], series[:sample_count])


def draw_glitches(detector, sample_count, dt, count, rng, snr_range=(30, 1e5)):
    """Return the glitches' sum in A and E, and their times. Rise times are 10 to 1000 s."""
    times = np.sort(rng.uniform(0.01, 0.99, count)) * sample_count * dt
    total = np.zeros((2, sample_count))
    for t0, snr in zip(times, rng.permutation(np.geomspace(*snr_range, count)), strict=True):
        rise_time, angle = 10 ** rng.uniform(1, 3), rng.uniform(0, 2 * np.pi)
        total += make_glitch(detector, sample_count, dt, t0, rise_time, snr, angle)
    return total, times


def draw_gaps(sample_count, count, fraction, rng):
    """Return flags for `count` gaps of random lengths that cover `fraction` of the samples."""
    lengths = np.zeros(2 * count + 1)
    lengths[0::2] = rng.dirichlet(np.full(count + 1, 2.0)) * (1 - fraction)
    lengths[1::2] = rng.dirichlet(np.ones(count)) * fraction
    edges = np.cumsum(lengths) * sample_count
    return np.searchsorted(edges, np.arange(sample_count), "right") % 2 == 1


def make_merger(detector, sample_count, dt, merger_time, total_mass, snr):
    """Return A and E for an equal-mass binary: a Newtonian chirp that ends in a ringdown."""
    mass = total_mass * 4.925e-6  # s
    t = dt * np.arange(sample_count)
    # Capping the time to merger holds the frequency at the ringdown's, 0.55 / mass rad/s.
    time_left = 2.4 * mass + 10 * mass * np.logaddexp(0, (merger_time - t) / (10 * mass))
    chirp_mass = 0.25**0.6 * mass
    omega = 2 * (5 / 256 / time_left) ** 0.375 * chirp_mass**-0.625
    damping = np.exp(-np.logaddexp(0, (t - merger_time) / (12 * mass)))
    onset = np.sin(np.pi / 2 * np.minimum(t / (0.5 * merger_time), 1)) ** 2
    phase = np.cumsum(omega) * dt
    strain = onset * damping * omega ** (2 / 3) * np.array([np.cos(phase), np.sin(phase)])
    f = np.fft.rfftfreq(sample_count, dt)[1:]
    x = 2 * np.pi * f * detector.arm
    tdi = x * np.sin(x) * (2j * np.sin(2 * x)) ** (detector.generation - 1)
    spectrum = np.fft.rfft(strain)[:, 1:] * tdi * np.exp(-((f / 0.022) ** 16))
    power = (np.abs(spectrum) ** 2 / np.asarray(detector.psd(f))).sum() * 4 * dt / sample_count
    return np.fft.irfft(np.pad(spectrum, ((0, 0), (1, 0))), sample_count) * snr / np.sqrt(power)
