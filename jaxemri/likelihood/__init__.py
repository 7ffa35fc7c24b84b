"""The likelihood of data, from tables of its short transforms."""
