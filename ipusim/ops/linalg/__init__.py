"""Matrix products and the factorisations that stand on them. `ipusim.ops` exports the public names."""
