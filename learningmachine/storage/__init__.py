"""What is written to disk: model folders and run folders."""
