"""A program for each trainer. It runs in a process, and a peer in an environment, of its own."""
