"""One typed function for each command. The command line and the Python classes call these."""
