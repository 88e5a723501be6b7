"""`python -m ipusim.cluster.job_entry` starts a job on the cluster.

The client sends that command, and may be of another release than the cluster. So this module never moves.
"""

import sys

from ipusim.cluster.jobs.entry import main

if __name__ == "__main__":
    sys.exit(main())
