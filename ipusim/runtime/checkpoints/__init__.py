"""Checkpoints on disk. docs/stored-formats.md describes the files.

`archive` is the checkpoint itself, and `codec` the form of the programs and ledgers in it. `parts` are the files that
groups write beside it. `directory` decides which files stay.
"""
