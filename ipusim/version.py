"""The number of this release, which the packages take from here too."""

__version__ = "0.2.0"
