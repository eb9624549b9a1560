"""How settings are declared, and how the files that hold them are read."""
