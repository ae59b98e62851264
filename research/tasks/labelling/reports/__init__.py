"""A `classifier` run's metrics, findings and report."""
