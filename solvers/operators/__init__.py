"""Linear maps inside a program: sparse matrices on the tiles, and functions that stand in for them."""
