"""Few-shot methods, one module each, and the episode runner that evaluates them."""
