"""Which device owns an array, and how work and memory are spent there."""
