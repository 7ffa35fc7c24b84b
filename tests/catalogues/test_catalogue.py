import csv
import io
import re

import jax
import numpy as np
import pytest

import jaxemri as je
from jaxemri._io.table_cells import escape_formula
from jaxemri.constants import GIGAPARSEC, SOLAR_MASS
from jaxemri.models.ak.columns import LDC_NAMES

from support import EXAMPLES

HEADER = ["name", *je.PARAMETERS]
VALUES = np.array(
    [
        [10, 1134944.8, 1.125, 0.9, 0.2, 7e-4, -0.5, 2.2, 1.2, 4.1, 0.1, 0.2, 0.3, 1.5],
        [30, 400000, 2.5, 0.5, 0.4, 1e-3, 0.25, 5.0, 0.8, 0.4, 1.0, 2.0, 3.0, 4.125],
    ]
)
NAMES = ["Zoë", "b"]
ROWS = [[name, *map(str, row)] for name, row in zip(NAMES, VALUES.tolist(), strict=True)]


def format_csv(rows, delimiter=","):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return buffer.getvalue()


PLAIN = format_csv([HEADER, *ROWS])
HEADER_LINE, FIRST_LINE, SECOND_LINE = PLAIN.splitlines(keepends=True)
SWAP = [0, 1, 2, 4, 3, *range(5, 15)]  # exchanges lam and spin
SWAPPED_HEADER, SWAPPED_ROW = (format_csv([[row[i] for i in SWAP]]) for row in (HEADER, ROWS[1]))


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, **options):
        path = tmp_path / "catalogue.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return je.read_catalogue(path, **options)

    return read_content


def stack_parameters(source):
    return np.array([getattr(source, name) for name in je.PARAMETERS]).T


SAVED_FORMS = {
    "plain": PLAIN,
    "semicolons and decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": format_csv(
        [[c.replace(".", ",") for c in row] for row in [HEADER, *ROWS]]
    ),
    "thousands": PLAIN.replace("1134944.8", '"1,134,944.8"').replace("400000.0", '"400,000"'),
    "tabs": PLAIN.replace(",", "\t"),
    "aligned by spaces": "# " + PLAIN.replace(",", "   "),
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "UTF-16": PLAIN.replace(",", "\t").encode("utf-16"),
    "Windows": PLAIN.replace("\n", "\r\n").encode("cp1252"),
    "case and spaces": format_csv(
        [[f" {name.upper().replace('_', ' ')} " for name in HEADER], *ROWS]
    ),
    "titles, blanks and comments": f"EMRIs, by spin\n\n{PLAIN}\n,,,\n# end\n".replace(
        "\nb", "\n\nb"
    ),
    "two files joined": format_csv([HEADER, ROWS[0], HEADER, ROWS[1]]),
    "a second header in another order": HEADER_LINE + FIRST_LINE + SWAPPED_HEADER + SWAPPED_ROW,
    "two NumPy files joined": f"# {HEADER_LINE}{FIRST_LINE}# {SWAPPED_HEADER}{SWAPPED_ROW}",
    "a commented-out header above": f"# {SWAPPED_HEADER}{PLAIN}",
    "a commented-out header below": f"{HEADER_LINE}#{SWAPPED_HEADER}{FIRST_LINE}{SECOND_LINE}",
    "a commented-out row": f"{HEADER_LINE}#{SECOND_LINE}{FIRST_LINE} # {FIRST_LINE}{SECOND_LINE}",
    "a comment with a quote": f'{HEADER_LINE}# see,"the paper\n{FIRST_LINE}{SECOND_LINE}',
    "a trailing comment": PLAIN.replace("1.5\n", "1.5  # near, loud\n"),
    "a Unicode minus and no-break spaces": PLAIN.replace("-0", "\u22120").replace(
        "400000.0", "400\u00a0000"
    ),
    "extra columns": format_csv([[*HEADER, "m", "note"], [*ROWS[0], 7, "a\nb"], [*ROWS[1], 8]]),
    "a column twice": format_csv([[*row, row[2]] for row in [HEADER, *ROWS]]),
    "other number styles": PLAIN.replace("-0.5", "\u22120.5").replace("0.0007", "7.0D-4"),
    "the LDC's names": format_csv([["name", *LDC_NAMES.values()], *ROWS]),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_forms_give_the_same_sources(read_content, form):
    catalogue = read_content(SAVED_FORMS[form])
    np.testing.assert_array_equal(stack_parameters(catalogue.source), VALUES)
    assert next(iter(catalogue.columns.values())) == NAMES
    assert not catalogue.problems


def test_units_in_the_header_or_below_it_are_applied(read_content):
    expected = VALUES * np.r_[1, 1, np.pi / 180, np.ones(10), 1e-3]
    in_header = PLAIN.replace("lam", "lam [deg]").replace("dist_gpc", "Distance (Mpc)")
    below = format_csv([HEADER, ["", "Msun", "Msun", "deg", *["-"] * 10, "Mpc"], *ROWS])
    for content in (in_header, below):
        np.testing.assert_allclose(stack_parameters(read_content(content).source), expected)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        (",0.9,", ",n/a,", "spin is 'n/a', not a number"),
        (",0.9,", ",,", "spin is empty"),
        (",0.9,", ",1.2,", "spin is 1.2; spin must be in [0, 1]"),
        (",0.9,", ",", "14 cells, but the header has 15"),
        (",0.9,", ",0,9,", "16 cells, but the header has 15"),
        (",0.9,", ',"0,9",', "lam is '1.125', either 1.125 or 1125"),
        ("1134944.8", "5", "mu must be smaller than M"),
    ],
)
def test_a_bad_row_is_named_by_its_line_and_the_rest_go_on(read_content, old, new, problem):
    catalogue = read_content("A title\n\n" + PLAIN.replace(old, new))
    assert list(catalogue.problems) == [4]
    assert problem in catalogue.problems[4]
    np.testing.assert_array_equal(
        stack_parameters(catalogue.source), [np.full(14, np.nan), VALUES[1]]
    )


def read_one_row(read_content, removed, added):
    """Return the catalogue of the first row, with the columns `added` in place of `removed`."""
    row = {name: cell for name, cell in zip(HEADER, ROWS[0], strict=True) if name not in removed}
    return read_content(format_csv([row | added, (row | added).values()]))


@pytest.mark.parametrize(
    ("removed", "added", "problem"),
    [
        (["mu", "M"], {"logmu": 1, "logM": 6}, r"ln\(mass in seconds\).*log10_mu or ln_mu"),
        (["M"], {"logM": 6}, r"ln\(mass in seconds\).*log10_M or ln_M"),
        (["dist_gpc"], {"Distance": 1e9}, "Mpc or pc"),
        (["dist_gpc"], {"Distance": 1500}, r"'Distance \[Mpc\]'"),
        (["e0", "nu0"], {"e_plunge": 0.1, "tplunge": 1.9}, r"years or days.*'tplunge \[yr\]'"),
        ([], {"t_ref": 1.5}, "years or days"),
        ([], {"nu0": 0.7}, "mHz"),
        ([], {"M": 2e36}, "kg"),
    ],
)
def test_a_value_in_another_unit_makes_a_bad_row(read_content, removed, added, problem):
    assert re.search(problem, read_one_row(read_content, removed, added).problems[2])


@pytest.mark.parametrize(
    ("removed", "added", "name", "expected"),
    [
        (["M"], {"log10_M": 6}, "M", 1e6),
        (["M"], {"lnM": np.log(1e6)}, "M", 1e6),
        (["dist_gpc"], {"Distance [pc]": 1e9}, "dist_gpc", 1),
        ([], {"dist_gpc": 300}, "dist_gpc", 300),
        ([], {"t_ref [s]": 1.5}, "t_ref", 1.5),
        (["e0", "nu0"], {"e_plunge": 0.1, "t_plunge [yr]": 1.9}, "t_ref", 1.9 * je.YEAR),
    ],
)
def test_a_stated_unit_is_applied(read_content, removed, added, name, expected):
    source = read_one_row(read_content, removed, added).source
    np.testing.assert_allclose(getattr(source, name), [expected])


def test_a_spreadsheet_error_is_a_row_and_not_a_comment(read_content):
    assert read_content(PLAIN.replace("Zoë", "#N/A")).columns["name"] == ["#N/A", "b"]


def test_a_catalogue_has_a_length_and_a_dataframe(read_content):
    catalogue = read_content(PLAIN.replace(",0.9,", ",high,"))
    frame = catalogue.to_dataframe()
    assert len(catalogue) == len(frame) == 2
    np.testing.assert_array_equal(frame.loc[3, list(je.PARAMETERS)].to_numpy(float), VALUES[1])
    assert frame["name"].tolist() == NAMES
    assert frame["problem"].to_dict() == {2: "spin is 'high', not a number", 3: ""}


def test_columns_of_one_name_must_agree(read_content):
    catalogue = read_content(format_csv([[*HEADER, "spin"], [*ROWS[0], 0.9], [*ROWS[1], 0.6]]))
    assert catalogue.problems == {3: "2 columns are named spin, and they disagree"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (format_csv([HEADER]), "no rows below the header"),
        (format_csv(ROWS), "has no header"),
        (PLAIN.replace("spin", "spn"), r"lacks spin \(or SMBHspin\), unless that is 'spn'"),
        (PLAIN.replace("nu0", "nu0 [rpm]"), "nu0 is in 'rpm'"),
        (PLAIN.replace("Zoë", '"Zoë'), "line 2: an open quote"),
        (FIRST_LINE + PLAIN, "line 1 is a row of numbers above the header"),
        (PLAIN + f"# {SWAPPED_HEADER}{SWAPPED_ROW}", "line 5 may belong to .* line 1 .* line 4"),
        (f"# {SWAPPED_HEADER}# {PLAIN}", "line 3 may belong to .* line 1 .* line 2"),
        (PLAIN + PLAIN.replace("lam", "lam [deg]"), "header on line 4 has other columns or units"),
        (PLAIN + PLAIN.replace("e0,nu0", "e_plunge,t_plunge"), "header on line 4 has other"),
        ('{\n "first": {"mu": 10, "M": 1e6}\n}', "it is JSON, not delimited text"),
        ("M,mu,a,p0,e0,Y0,dist,qS,phiS,qK,phiK\n" + "1," * 11, "the header lacks x0"),
        pytest.param("1.5," * 10**6, "line 1 has 100,000 characters or more", id="no newline"),
        (bytes(range(256)) * 3, "is not text"),
    ],
)
def test_an_unusable_file_names_the_cause(read_content, content, message):
    with pytest.raises(je.InputError, match=message):
        read_content(content)


def test_another_encoding_can_be_named(read_content):
    content = PLAIN.replace("Zoë", "Зоя").encode("cp1251")
    assert read_content(content, encoding="cp1251").columns["name"] == ["Зоя", "b"]


def test_example_gives_source_frame_masses_and_plunges():
    catalogue = je.read_catalogue(EXAMPLES / "catalogue.csv")
    values = {k: np.array(v, float) for k, v in catalogue.columns.items() if k != "name"}
    expected = je.from_source_frame(**values, phi0=0.0, gamma0=0.0, alpha0=0.0)
    np.testing.assert_allclose(jax.tree.leaves(catalogue.source), jax.tree.leaves(expected), 1e-12)
    assert catalogue.duration == 2 * je.YEAR


def test_columns_of_babak_et_al_take_the_kerr_rule(read_content):
    mu, M, lam, spin, e, _, latitude, longitude, theta_k, phi_k, phi, gamma, alpha, gpc = VALUES[0]
    row = {
        "tPlunge": 7e7,
        "logmu": np.log(mu * SOLAR_MASS),
        "logM": np.log(M * SOLAR_MASS),
        "ePlunge": e,
        "gamPlunge": gamma,
        "phiPlunge": phi,
        "costhetaSky": np.sin(latitude),
        "phiSky": longitude,
        "cosLambda": np.cos(lam),
        "alpPlunge": alpha,
        "SMBHspin": spin,
        "costhetaSpin": np.cos(theta_k),
        "phiSpin": phi_k,
        "Zeta": mu * SOLAR_MASS / (gpc * GIGAPARSEC),
    }
    catalogue = read_content(format_csv([row, map(float, row.values())]))
    expected = VALUES[:1].copy()
    expected[0, 5] = je.KerrPlunge().compute_frequency(e, spin, lam) / (2 * np.pi * M * SOLAR_MASS)
    np.testing.assert_allclose(stack_parameters(catalogue.source), expected, rtol=1e-9)
    assert isinstance(catalogue.model.plunge, je.KerrPlunge)
    assert (catalogue.source.t_ref[0], catalogue.duration) == (7e7, 2.5 * je.YEAR)


def test_formulas_become_text_and_numbers_stay_numbers():
    for formula in ("=1+1", "+SUM(A1)", "-2+3", "@here", " =A1"):
        assert escape_formula(formula) == f"'{formula}"
    for cell in ("-0.5", "+1e-3", "-0,5", "a=b", ""):
        assert escape_formula(cell) == cell
