"""What the client and the job's entry agree on: the job's description, and the names of its results."""

from dataclasses import dataclass, field

FORMAT_VERSION = 2
MANIFEST = ".ipusim-job.json"
CAPTURED_STDOUT = ".ipusim-stdout"


@dataclass
class Manifest:
    """How to run a job. Paths are relative to the top of its bundle."""

    id: str = ""
    version: int = FORMAT_VERSION
    arguments: list[str] = field(default_factory=list)
    """What follows `python`."""
    working_directory: str = "."
    directories: list[str] = field(default_factory=list)
    """Made before the command runs."""
    links: dict[str, str] = field(default_factory=dict)
    """Symbolic links to make, with their targets. One is left out if its place is taken or its target is missing."""
    outputs: dict[str, str] = field(default_factory=dict)
    """The name under which a file or a directory goes back. Others keep their names in the working directory."""
    capture_stdout: bool = False


def index_name(job_id: str) -> str:
    """The file with the sizes of the parts of a job's results, as a JSON list. It is written last."""
    return f"{job_id}-results.json"


def part_name(job_id: str, number: int) -> str:
    """The results are one zip archive, cut into parts, because the dashboard ends any download after five minutes."""
    return f"{job_id}-results.{number:05}.part"
