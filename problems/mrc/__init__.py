"""Reading comprehension: the answer to a question is a slice of a passage."""
