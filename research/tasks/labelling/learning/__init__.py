"""From features and labels to a blend of linear models, and estimates of its accuracy."""
