"""The thresholds of the follow-up.

They were tuned together on injections, and the recovery rates in the manual are theirs. rho is
SNR^2, and evidence is a natural logarithm of odds. A change alters what noise gives the search, so
it needs a new `SEARCH_REVISION`.
"""

import dataclasses


@dataclasses.dataclass(frozen=True, kw_only=True)
class FollowUpSettings:
    # The loop.
    max_rounds: int = 6  # of the rescue proposers, at an effort of 1; it bounds the cost
    min_round_gain: float = 24.0  # rho; a change between neighbouring noise peaks gains less
    rho_tolerance: float = 8.0  # one swarm can end this far below its peak
    # Of the rho at which the false-alarm bound is 1%. The noise's best peak rarely exceeds it, and
    # a secondary peak of a detectable source usually does.
    follow_up_fraction: float = 0.72

    # Tracks.
    min_track_evidence_fraction: float = 0.6  # of the best track's; the rest are its side lobes
    trim_track_score: float = (
        8.0  # noise hardly reaches it, so a bad fit is due to the track's ends
    )
    trim_fraction: float = 0.25  # of the segments; a template strays from a track only at its ends
    good_track_chi_squared: float = 20.0  # below it, trimming a track has nothing to correct

    # Harmonic identification.
    prior_draw_count: int = 1024  # puts a draw within the Gauss-Newton basin of each (n, m)
    ensemble_size: int = 16  # orbits; they span the four dimensions that one track leaves free
    max_assignments: tuple[int, int, int] = (20, 10, 20)  # after each pruning; it bounds the cost
    max_track_chi_squared: float = 100.0  # ten times a track's error excludes its assignment
    max_spacing_trials: int = 12_000  # bounds the cost; local refinement covers the remainder
    certain_spacing_evidence: float = 15.0  # noise does not reach it after the trials factor
    likely_spacing_evidence: float = 3.0  # a spacing in m above it gets a fit of its own
    max_spacing_guesses: int = 3  # one sideband may be 1, 2 or 3 steps from the track
    current_assignment_evidence: float = 5.0  # credited to the assignment of a coherent trigger
    pruning_margin: float = 40.0  # evidence below the best assignment; no sideband makes it up
    detected_spacing_error: float = 0.15  # bins; a sideband is fainter than its track
    guessed_spacing_error: float = 0.4  # bins; so loose that a guess costs its assignment nothing

    # Selection of initial orbits.
    duplicate_cycles: float = 3.0  # over the data; nearer orbits lie in one swarm's box
    # An orbit with inherited spacings is already on a peak, which a swarm started nearby can miss.
    precise_duplicate_cycles: float = 0.5
    start_evidence_margin: float = 10.0  # below the best, plus `start_evidence_fraction` of it ...
    start_evidence_fraction: float = 0.25  # ... since the error of an evidence grows with its size

    # Power summed over all harmonics in a map.
    max_harmonic_sum_steps: int = 4  # each is valid in one orbit's tangent space only
    harmonic_sum_mismatch: float = 0.2  # of the detected power, at one standard deviation
    max_harmonic_sum_trials: int = 8192  # at an effort of 1; it bounds the cost
    constrained_track_score: float = 3.0  # a fainter track may be noise, and is free to move
    min_harmonic_sum_gain: float = 6.0  # evidence, beyond the trials factor

    # Swarms.
    particle_count: int = 24  # of each of 8 swarms on a CPU; three for each dimension
    iteration_count: int = 24  # a stage that is still gaining is repeated instead
    inertia: tuple[float, float] = (0.6, 0.2)  # lower than the paper's, for so few iterations
    attraction: tuple[float, float] = (1.6, 1.6)
    box_mismatch: float = 0.1  # the fraction of the detected power that is lost at a box's edge
    max_sky_positions: int = 3  # triggers of one orbit: its best, the mirror image and one more
    min_sky_separation: float = 0.1  # sin(half the difference); nearer positions are one peak
    track_noise_sigmas: float = 2.5  # subtracted from a track's power before it shapes a box
    detected_track_rho: float = 40.0  # noise in one of 40 tracks stays far below it
    merged_precession_cycles: float = 4.0  # with fewer, the sidebands in m are not resolved

    # Stages of increasing coherence.
    block_noise_sigmas: float = 12.0  # of one track; the maximum over a box of a sum of tracks
    max_stage_repeats: int = 6  # each moves an orbit by up to one box
    min_block_gain_fraction: float = 0.02  # the statistic in blocks hardly locates a peak better
    competitor_fraction: float = 0.7  # of the best statistic; blocks hardly separate assignments
    competitor_margin: float = 40.0  # rho; the same, for a faint source
    faint_breadth: float = 0.4  # the fraction of the orbits kept where all may be noise
    coherent_breadth: float = 0.5  # the same at the coherent stage, which costs the most

    # Rescue proposers. Power in blocks exceeds the coherent rho of the main peak only by noise.
    block_excess_fraction: float = 0.05
    block_excess_rho: float = 40.0
    restart_count: int = 4  # triggers per round; each gets a different part of its signal
    restart_power_fraction: float = 1 / 3  # a secondary peak usually matches at least this much
    ridge_competitor_fraction: float = 0.9  # of the best rho; missing sidebands hold the rest
    max_ridge_steps: int = 40  # each way at an effort of 1; it crosses a factor of two in mass

    # The final fit.
    max_fitted_triggers: int = 3  # within `rho_tolerance` of the best: the sky's mirror images
    max_fit_rounds: int = 5  # each relinearises the orbit; two usually converge
    min_fit_gain: float = 0.5  # rho; half of one standard deviation's worth
    min_track_rho: float = 1.0  # credited to every track, so that faint ones constrain the phases
    bound_softness: float = 0.1  # standard deviations; harder bounds would stall L-BFGS
    plunge_error_rho: float = 0.3  # the time of plunge is fitted if the phases' error costs more
