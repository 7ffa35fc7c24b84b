"""Hierarchical inference of the EMRI population, from drawn sources to the hyperposterior."""

from ..inference.mcmc import NotConverged
from .accuracy import FitSettings
from .distributions import BrokenPowerLaw, PowerLawPlusNormal
from .event_files import read_events
from .events import GaussianEvents, SampledEvents
from .inference import infer
from .likelihood import HierarchicalLikelihood
from .mock import MockCatalogue, draw_plunges, mock_catalogue, observe
from .paper import paper_population
from .population import Family, Population
from .posterior import Posterior
from .sampler import run_nuts
from .selection import Selection, found_injections
from .settings import Study
from .survey import Survey

__all__ = [
    "BrokenPowerLaw",
    "Family",
    "FitSettings",
    "GaussianEvents",
    "HierarchicalLikelihood",
    "MockCatalogue",
    "NotConverged",
    "Population",
    "Posterior",
    "PowerLawPlusNormal",
    "SampledEvents",
    "Selection",
    "Study",
    "Survey",
    "draw_plunges",
    "found_injections",
    "infer",
    "mock_catalogue",
    "observe",
    "paper_population",
    "read_events",
    "run_nuts",
]
