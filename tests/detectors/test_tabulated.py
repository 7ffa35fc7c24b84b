"""Noise tables: their files, their conventions and their interpolation."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest

import jaxemri as je

from support import EXAMPLES

F, VALUES = [1e-4, 2.5e-3, 0.05], [3.5e-42, 1e-41, 2.25e-39]
PROBES = jnp.geomspace(1e-5, 1.0, 100)
GRID = np.geomspace(1e-4, 0.05, 64)


def format_rows(pattern):
    return "".join(map(pattern.format, F, VALUES))


@pytest.mark.parametrize("kind", ["tdi", "sensitivity"])
@pytest.mark.parametrize("detector_class", [je.Taiji, je.LongWavelengthTianQin])
def test_a_table_replaces_the_noise_within_and_beyond_its_range(detector_class, kind):
    plain, f = detector_class(), jnp.geomspace(1e-4, 0.2, 100)
    curve = plain.psd if kind == "tdi" else plain.sensitivity
    tabulated = detector_class(noise=je.TabulatedPSD(f, curve(f) * f / 1e-3, kind=kind))
    ratio = tabulated.psd(PROBES) / plain.psd(PROBES)
    np.testing.assert_allclose(ratio, np.clip(PROBES, 1e-4, 0.2) / 1e-3, rtol=1e-9)
    np.testing.assert_array_equal(tabulated.psd(PROBES, "T"), plain.psd(PROBES, "T"))


def test_a_narrow_table_warns():
    with pytest.warns(UserWarning, match="covers only 0.001 to 0.01 Hz"):
        je.LISA(noise=([1e-3, 1e-2], [1e-42, 1e-40]))


@pytest.mark.parametrize(
    "text",
    [
        format_rows("{} {}\n"),
        "# f PSD\n" + format_rows("  {:.6e} \t  {:.6e}  # row\r\n"),
        "\ufeff" + format_rows("{},{}\n"),
        "LISA noise, 2024\n\nf [Hz],PSD\n" + format_rows('"{}", "{}",\n') + ",\n",
        "Frequenz;PSD\n" + format_rows("{};{:.3E}\n").replace(".", ","),
        format_rows("{}\t{}\n").replace(".", ","),
        "F [M Hz];S A;note\n-;;\n0,100;3.5e-42;a\n2,500;1e-41;\n50,000;2.25e-39;b\n",
        "0 0\n" + "".join(reversed(format_rows("{} {}\n").splitlines(keepends=True))),
    ],
)
def test_tables_are_read_in_common_text_formats(tmp_path, text):
    path = tmp_path / "psd.txt"
    path.write_bytes(text.encode())
    table = je.TabulatedPSD.read(path)
    assert (table.f.tolist(), table.values.tolist()) == (F, VALUES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("1e-3 1e-41\n", "at least two rows"),
        (format_rows("{} {} 1.5\n"), "the columns 2, 3 differ"),
        (format_rows("{} {}\n") + "0.1 n/a\n", "line 4: column 2 is 'n/a'"),
        ("5e-5 n/a\n" + format_rows("{} {}\n"), "line 1: column 2 is 'n/a'"),
        ("f,PSD\n#REF!,1e-41\n" + format_rows("{},{}\n"), "line 2: column 1 is '#REF!'"),
        (format_rows("{} {}\n") + "0.1 nan\n", "line 4: column 2 is 'nan'"),
        (format_rows("{} -{}\n"), "positive and finite"),
        (format_rows("{} {}\n") + "0.05 1e-40\n", "two values at 0.05 Hz"),
        (format_rows("{1} {0}\n"), "first column must be the frequency"),
        ("f,S_A [m^2/Hz]\n" + format_rows("{},{}\n"), "fractional frequency or strain"),
        ("f,S_T\n" + format_rows("{},{}\n"), "null channel"),
        ("1e-3 " * 30_000, "line 1 has 100,000 characters"),
    ],
)
def test_bad_tables_name_the_file_and_the_cause(tmp_path, text, message):
    path = tmp_path / "psd.txt"
    path.write_text(text)
    with pytest.raises(je.InputError, match=f"psd.txt: .*{message}"):
        je.TabulatedPSD.read(path)


def compute_conventions(detector_class, f, **options):
    """Return (header, columns) for the same noise in each convention that files use."""
    first, second = (detector_class(generation=each, **options) for each in (1, 2))
    a, t, strain = first.psd(f), first.psd(f, "T"), first.sensitivity(f)
    return [
        ("f S_A", [f, a]),
        ("f S_A_second_generation", [f, second.psd(f)]),
        ("f sqrt(S_A2)", [f, np.sqrt(second.psd(f))]),
        ("f S_X", [f, first.psd(f, "X")]),
        ("f strain_sensitivity", [f, strain]),
        ("f S_n", [f, strain / 2]),
        ("f strain PSD", [f, strain * 3 / 20]),
        ("f [Hz]  ASD [1/sqrt(Hz)]", [f, np.sqrt(strain)]),
        ("f h_c", [f, np.sqrt(f * strain / 2)]),
        ("f [mHz]  PSD", [1e3 * f, a]),
        ("f_mHz h_n", [1e3 * f, np.sqrt(f * strain)]),
        ("f S_A S_E S_T", [f, a, a, t]),
        ("index f PSD", [np.arange(len(f)), f, a]),
    ]


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize("options", [{}, {"foreground_years": 2}])
@pytest.mark.parametrize("detector_class", [je.LISA, je.Taiji, je.TianQin])
def test_every_convention_gives_the_same_noise(tmp_path, detector_class, options, has_header):
    for header, columns in compute_conventions(detector_class, GRID, **options):
        np.savetxt(tmp_path / "psd.txt", np.transpose(columns), header=header * has_header)
        for generation in (1, 2):
            actual = detector_class(generation=generation, noise=tmp_path / "psd.txt").psd(GRID)
            expected = detector_class(generation=generation, **options).psd(GRID)
            # The foreground enters X by the ratio to A at low frequency, which is within 2%.
            tolerance = 0.02 if options and "S_X" in header else 1e-9
            np.testing.assert_allclose(actual, expected, rtol=tolerance, err_msg=header)


@pytest.mark.filterwarnings("ignore:the PSD table covers only")
def test_perturbed_tdi_tables_are_read_correctly_or_rejected():
    random, accepted_count = np.random.default_rng(0), 0
    for _ in range(60):
        f = np.geomspace(10 ** random.uniform(-5, -3), 10 ** random.uniform(-2, -0.5), 64)
        factor = np.exp(random.uniform(-1.5, 1.5)) * (f / 3e-3) ** random.uniform(-0.4, 0.4)
        detector = je.LISA(generation=int(random.integers(1, 3)), foreground_years=2)
        values = (factor * detector.psd(f)) ** random.choice([0.5, 1])
        try:
            actual = je.LISA(noise=(f * random.choice([1, 1e3]), values)).sensitivity(f)
        except je.InputError:
            continue
        np.testing.assert_allclose(actual, factor * detector.sensitivity(f), rtol=1e-6)
        accepted_count += 1
    assert accepted_count >= 50


def test_numpy_files_are_read(tmp_path):
    psd = np.asarray(je.LISA().psd(GRID))
    np.save(tmp_path / "rows.npy", np.c_[GRID, psd])
    np.save(tmp_path / "columns.npy", [GRID, psd])
    np.save(tmp_path / "named.npy", np.rec.fromarrays([psd, GRID], names="A,freq"))
    np.savez(tmp_path / "named.npz", psd=psd, f=GRID)
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(je.LISA(noise=path).noise.values, psd)
    np.save(tmp_path / "one.npy", psd)
    with pytest.raises(je.InputError, match=r"one.npy: it has the shape \(64,\)"):
        je.LISA(noise=tmp_path / "one.npy")


def test_unidentified_tables_name_the_readings(tmp_path):
    psd, strain = je.LISA().psd(GRID), je.LISA().sensitivity(GRID)
    with pytest.raises(je.InputError, match=r"'sensitivity'.*'two-channel-sensitivity'"):
        je.LISA(noise=(GRID, 0.7 * strain))
    with pytest.raises(je.InputError, match=r"lisa-2017-sensitivity.txt: .*state psd_kind"):
        je.LISA(noise=EXAMPLES / "lisa-2017-sensitivity.txt")
    with pytest.raises(je.InputError, match="unlike this detector's noise"):
        je.LISA(generation=2, noise=(GRID, np.full(64, 1e-41)))
    for factor in (2.816e14**2, (3e8 / (2 * np.pi * GRID)) ** 2, 1e6):  # Hz, metres, a slip
        with pytest.raises(je.InputError, match="state psd_kind"):
            je.LISA(noise=(GRID, factor * psd))
    np.savetxt(tmp_path / "psd.txt", np.c_[GRID, psd], header="f sensitivity")
    with pytest.raises(je.InputError, match="values are those of the PSD of first-generation"):
        je.LISA(noise=tmp_path / "psd.txt")


def test_a_stated_kind_decides_the_level():
    strain = 0.7 * je.LISA().sensitivity(GRID)
    for kind, level in (("sensitivity", 1), ("two-channel-sensitivity", 2)):
        detector = je.LISA(noise=je.TabulatedPSD(GRID, np.sqrt(strain), kind=kind))
        np.testing.assert_allclose(detector.sensitivity(GRID), level * strain)


def test_a_converted_table_equals_one_with_a_stated_kind(tmp_path):
    psd = 2 * je.LISA().psd(GRID)
    np.savetxt(tmp_path / "psd.txt", np.c_[GRID, psd])
    expected = je.LISA(noise=je.TabulatedPSD(GRID, psd, kind="tdi"))
    assert eqx.tree_equal(je.LISA(noise=tmp_path / "psd.txt"), expected)
