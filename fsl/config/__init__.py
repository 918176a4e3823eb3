"""The experiment schema, presets, overrides, limits and name registries."""
