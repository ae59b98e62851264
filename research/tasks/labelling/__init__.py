"""Labels for a pile of texts: the two experiments that make them, and the estimator."""

from wordlab.research.tasks.labelling.old_names import register

register()  # here, since an old pickle may name any of its modules first
