"""The default denoiser: a blind noise model, a spectral subspace and a non-local filter."""

# Here, so that --help can list them without loading the method.
EFFORTS = ("draft", "low", "normal", "high")
