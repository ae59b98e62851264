"""One train state, one loop and one checkpoint format."""

from wordlab.research.absl_logs import leave_logging_alone

leave_logging_alone()  # Orbax logs while it is imported
