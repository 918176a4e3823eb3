"""Audio encoders: one module each, behind one protocol."""
