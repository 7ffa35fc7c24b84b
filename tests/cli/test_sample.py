"""`jaxemri sample` on LDC1-2, against an independent Fisher matrix and the FFT."""

import json
from types import SimpleNamespace

import arviz
import jax
import numpy as np
import pytest

import jaxemri as je
import jaxemri.population as jp
from jaxemri._io.checkpoints import Checkpoints
from jaxemri.cli import main
from jaxemri.inference.symmetries import wrap_angle
from jaxemri.sampling.chains import BlockSampler

from support import EXAMPLES, FIXTURES, LDC_MODEL

SIGMA = json.loads((FIXTURES / "detectors" / "fisher_ldc1_2.json").read_text())["sigma"]
PAPER = je.Prior.read(EXAMPLES / "paper.toml")
SAMPLING = {"duration": je.HALF_YEAR, "model": LDC_MODEL}


def create_entry(source, **fields):
    return {"source": {name: float(value) for name, value in source.to_dict().items()}, **fields}


@pytest.fixture(scope="module")
def case(ldc1_2, tmp_path_factory):
    """LDC1-2 is the second of two candidates. The first has its tracks, so it must be removed."""
    directory = tmp_path_factory.mktemp("sample")
    louder = ldc1_2.replace(phi0=0.5, dist_gpc=1.0)
    je.simulate([louder, ldc1_2], key=jax.random.key(0), **SAMPLING).write(directory / "data.h5")
    candidates = [create_entry(source, detected=True) for source in (louder, ldc1_2)]
    (directory / "result.json").write_text(json.dumps({"candidates": candidates}))

    def run_command(out, *options):
        files = {"--prior": EXAMPLES / "paper.toml", "--start": directory / "result.json"}
        files["--out"] = directory / out
        arguments = [directory / "data.h5", *(x for pair in files.items() for x in pair)]
        return main(["sample", *map(str, arguments), "--candidate", "2", *options])

    data = je.simulate(ldc1_2, key=jax.random.key(0), **SAMPLING)
    return SimpleNamespace(directory=directory, run_command=run_command, data=data)


@pytest.fixture(scope="module")
def result(case):
    assert case.run_command("out", "--chains", "2") == 0
    out = case.directory / "out"
    summary = json.loads((out / "summary.json").read_text())
    return SimpleNamespace(out=out, summary=summary, tree=arviz.from_netcdf(out / "posterior.nc"))


def test_chains_converge_on_truth_with_reference_widths(result, ldc1_2):
    rows = result.summary["parameters"]
    assert tuple(rows) == je.PARAMETERS and (result.out / "corner.png").stat().st_size > 10_000
    for name, row in rows.items():
        draws = result.tree["folded"][name].values
        assert float(arviz.rhat(draws)) < 1.01 and row["ess"] >= 400
        assert abs(row["median"] - getattr(ldc1_2, name)) < 3.5 * row["std"]
        assert result.summary["modes"][0]["std"][name] > 0
    for name in (*je.PARAMETERS[:8], "dist_gpc"):
        assert rows[name]["std"] == pytest.approx(SIGMA[name], rel=0.2)


def test_every_symmetric_image_is_covered_and_fits_the_data(result, case):
    posterior, folded = result.tree["posterior"], result.tree["folded"]
    moved = {
        k: np.abs(wrap_angle((posterior[k] - folded[k]).values.ravel())) > 1e-6 for k in folded
    }
    assert {name for name in moved if moved[name].any()} == {"theta_k", "phi_k", "gamma0", "alpha0"}
    assert 0.4 < moved["gamma0"].mean() < 0.6 and 0.4 < moved["theta_k"].mean() < 0.6

    # A quarter turn with gamma0 + pi/2 flips only l = 0, which holds under 1 of the SNR^2.
    assert len(result.summary["modes"]) == 2 and result.summary["modes"][1]["weight"] > 0.1
    statistics = {
        k: result.tree["sample_stats"][k].values.ravel() for k in ("mode", "log_likelihood")
    }
    errors = []
    for mode, image in ((0, False), (0, True), (1, False), (1, True)):
        is_selected = (statistics["mode"] == mode) & (moved["theta_k"] == image)
        index = np.flatnonzero(is_selected & (moved["gamma0"] == image))[0]
        h = je.simulate(
            je.Source(**{k: posterior[k].values.ravel()[index] for k in moved}), **SAMPLING
        )
        expected = je.inner_product(case.data, h) - je.inner_product(h, h) / 2
        errors.append(statistics["log_likelihood"][index] - expected)
    assert np.abs(np.array(errors)).max() < 0.05


def test_samples_are_event_for_population_model(result, tmp_path):
    text = (result.out / "event.csv").read_text()
    (tmp_path / "events.csv").write_text(text + text.replace("data-", "other-"))
    events = jp.read_events(tmp_path / "events.csv")
    same = jp.SampledEvents.from_posteriors([result.tree] * 2)
    np.testing.assert_array_equal(events.samples["M"], same.samples["M"])
    # Uniform masses and spin, and a distance that is uniform in its logarithm over nine decades.
    volume = 1e5 * 1.0 * (0.999 - 0.9197) * np.log(1e9) * events.samples["dist_gpc"]
    np.testing.assert_allclose(events.ln_prior, -np.log(volume), rtol=1e-9)
    cosmology = je.default_cosmology()
    assert np.isfinite(events.integrals(jp.paper_population(1)[0], cosmology).log_weight).any()


def test_unconverged_chains_are_no_result_and_interrupted_run_resumes(case, monkeypatch, capsys):
    options, draw_blocks, calls = (
        ("--chains", "2", "--max-draws", "50"),
        BlockSampler.draw_blocks,
        [],
    )

    def interrupt_second_call(*arguments):
        calls.append(draw_blocks(*arguments))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return calls[-1]

    monkeypatch.setattr(BlockSampler, "draw_blocks", interrupt_second_call)
    assert case.run_command("short", *options) == 130
    assert case.run_command("short", *options) == 1
    assert "not converged" in capsys.readouterr().err and len(calls) == 3
    np.testing.assert_equal(calls[1], calls[2])
    assert [path.name for path in (case.directory / "short").iterdir()] == ["unconverged.nc"]


def test_one_checkpoint_directory_keeps_chains_of_different_data_apart(case, ldc1_2, tmp_path):
    def draw_distances(data):
        with pytest.raises(je.NotConverged) as error:
            options = {"chains": 2, "max_draws": 50, "checkpoints": Checkpoints(tmp_path)}
            je.sample(data, PAPER, start=ldc1_2, key=jax.random.key(0), **options)
        return error.value.chains.samples["dist_gpc"]

    nearer = je.simulate(ldc1_2.replace(dist_gpc=0.8), key=jax.random.key(0), **SAMPLING)
    assert np.median(draw_distances(case.data)) == pytest.approx(float(ldc1_2.dist_gpc), rel=0.1)
    assert np.median(draw_distances(nearer)) == pytest.approx(0.8, rel=0.1)


def test_start_without_signal_or_outside_prior_is_rejected(case, ldc1_2):
    with pytest.raises(je.InputError, match="stands out from the noise"):
        je.sample(
            case.data.noise_like(jax.random.key(1)), PAPER, start=ldc1_2, key=jax.random.key(0)
        )
    heavier = ldc1_2.replace(mu=31.0)
    data = je.simulate(heavier, key=jax.random.key(0), **SAMPLING)
    with pytest.raises(je.InputError, match="outside the prior: its mu is 31"):
        je.sample(data, PAPER, start=heavier, key=jax.random.key(0))
