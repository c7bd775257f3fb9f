"""One module per problem type: its labels, metrics, rendering and data checks. No torch."""
