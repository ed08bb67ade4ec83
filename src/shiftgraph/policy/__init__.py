"""Policies: the decision thresholds that meet a user's accuracy and recall targets."""
