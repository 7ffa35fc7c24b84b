"""The analytic kludge (AK) of Barack and Cutler (2004)."""

from . import model as model  # defining AK makes it the default model of Source
