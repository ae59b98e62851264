"""The review page: label a `classifier` run's texts in a browser, and retrain from there."""
