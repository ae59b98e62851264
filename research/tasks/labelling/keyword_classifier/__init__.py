"""What only the `keyword_classifier` experiment uses. It gets no new features."""
