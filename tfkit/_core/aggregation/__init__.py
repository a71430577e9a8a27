"""The loops of federated aggregation."""
