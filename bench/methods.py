"""The names of the methods that are measured."""

TUCKER = ("nmog-tucker", "bgmm-tucker")
EPLL = ("epll-gmm", "epll-lmm", "epll-ggmm")
BANDWISE = ("bm3d", *EPLL)
DENOISERS = (*BANDWISE, *TUCKER, "auto")

ESTIMATORS = ("auto", "em", "mad", "std")
