"""The denoisers, each written once against an array namespace and the primitives in ops."""
