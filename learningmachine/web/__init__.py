"""The HTTP server: its routes, access checks, OpenAPI document and page."""
