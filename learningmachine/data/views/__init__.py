"""Views: the forms in which layers see an input, such as word ids, characters or n-grams."""
