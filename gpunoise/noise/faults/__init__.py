"""Values that say nothing of the scene, or are offset from it: one module for each kind."""
