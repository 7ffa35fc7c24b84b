"""The corner plot of one source's posterior."""

import arviz
import pytest

import jaxemri as je

from support import FIXTURES


def test_posterior_file_of_version_0_4_is_plotted_with_units():
    posterior = arviz.from_netcdf(FIXTURES / "released" / "source-posterior-1.nc")
    labels = [axes.get_xlabel() for axes in je.plot_posterior(posterior, ["M", "dist_gpc"]).axes]
    assert "Msun]" in labels[-2] and "Gpc]" in labels[-1]
    with pytest.raises(je.InputError, match="mass"):
        je.plot_posterior(posterior, ["mass"])
