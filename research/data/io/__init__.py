"""Reading and writing files: text, tables, downloads and the model hub."""
