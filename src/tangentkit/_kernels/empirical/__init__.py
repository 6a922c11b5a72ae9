"""The tangent kernel of a real network, built in or wrapped, from its gradient factors."""
