"""The default denoiser: a blind noise model, a spectral subspace and a non-local filter."""
