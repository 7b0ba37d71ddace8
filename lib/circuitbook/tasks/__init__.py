"""Prompt pairs, their spans, and what is measured on them."""
