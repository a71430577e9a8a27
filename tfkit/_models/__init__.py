"""Loading models and calling their signatures."""
