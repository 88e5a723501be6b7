"""Runs an executable: a controller and its tile groups. Nothing here knows whether they are Ray actors."""
