"""Neural text classifiers, trained from scratch."""
