"""The graph of edges, scores over it, and the circuits that are cut from them."""
