"""The denoisers that see one picture at a time, and Gaussian noise of a known level in it."""
