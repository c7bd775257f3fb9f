"""The local app: its routes, the folder that it keeps to, and the jobs that call `api`."""
