"""Metrics, data splits, the cross-validation estimate and the assessment of a model."""
