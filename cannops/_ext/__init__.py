"""The compiled half of cannops."""
