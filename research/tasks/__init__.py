"""A folder for each task, with all the code that only it uses."""
