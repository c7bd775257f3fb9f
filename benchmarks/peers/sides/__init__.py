"""The peers' programs, which run in an environment of their own."""
