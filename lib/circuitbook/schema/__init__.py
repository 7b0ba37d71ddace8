"""Ways to cut prompts into spans when nobody gave any: by alignment, or by asking Claude."""
