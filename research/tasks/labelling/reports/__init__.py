"""A `classifier` run's metrics, summary and report."""
