"""The front end: `solve` and `prepare` on the host, `make_solver` in a program, and the choice of a method."""
