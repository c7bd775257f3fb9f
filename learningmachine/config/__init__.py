"""Load a JSON or YAML file as a checked, frozen `Config`."""
