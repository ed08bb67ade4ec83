"""Analyses of embedded samples: drift, class prevalence, label issues and active learning."""
