"""The files and stages of a `keyword_classifier` run that prediction reads."""

CLASSES = "classes.json"
PIECES = "pieces.json"
BOILERPLATE = "boilerplate.json"
OVERRULED = "overruled.json"
TERMS = "terms.json"
REVIEWED = "reviewed_"
"""The prefix of the stages that also learn from reviewed labels."""
