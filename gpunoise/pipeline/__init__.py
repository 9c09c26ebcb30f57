"""The one way that a cube goes: source, survey, fit, model, and then apply, tile by tile."""

from gpunoise.pipeline.fitted import Findings, Fitted
from gpunoise.pipeline.passes import Pipeline, denoise_tiles

__all__ = ["Findings", "Fitted", "Pipeline", "denoise_tiles"]
