"""From a JSON or YAML file to a checked, frozen `Config`."""
