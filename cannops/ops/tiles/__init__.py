"""Tiles, and the instructions that work on them."""
