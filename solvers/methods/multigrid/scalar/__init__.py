"""The stages that build one level of smoothed aggregation for a scalar problem, slab by slab."""
