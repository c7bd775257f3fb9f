"""One module per problem type: its labels, metrics, options and data checks. No torch."""
