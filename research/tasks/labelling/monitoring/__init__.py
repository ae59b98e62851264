"""New texts beside those that a run was trained on: new subjects, shifts, and true labels."""
