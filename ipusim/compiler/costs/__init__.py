"""The cost model: a kernel's work is counted in units that hold no machine constant, and priced afterwards."""
