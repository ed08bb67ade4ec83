"""What is computed from an image's patches: anomaly detection, and heat maps."""
