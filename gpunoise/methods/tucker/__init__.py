"""BGMM-Tucker and NMoG-Tucker. docs/model.md gives the mathematics."""
