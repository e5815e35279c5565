"""A mixed model on a table: its rows are read in, and results come out in the user's units."""
