"""The book's experiments for the reader: each module makes one view from a notebook's own results.

They belong to their notebooks, and are no part of the library's stable interface.
"""
