"""Models of noise, and their estimation from data."""
