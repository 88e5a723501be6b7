"""The only layer that imports Ray: start-up, actors, placement and jobs."""


def ray_version() -> str:
    """Loads Ray without starting it."""
    import ray

    return str(ray.__version__)
