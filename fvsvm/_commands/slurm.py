"""Whether ``srun`` has started this process as one of several ranks.

A batch script and an interactive shell have ``SLURM_NTASKS`` too, but nobody starts their others.
"""

import os


def is_in_job() -> bool:
    return bool({"SLURM_JOB_ID", "SLURM_NTASKS"} & os.environ.keys())


def started_tasks(nodes: int) -> int:
    """The processes that were started with this one, which counts too."""
    variables = os.environ
    if "SLURM_PTY_PORT" in variables and variables.get("SLURM_TASK_PID") != str(os.getpid()):
        return 1  # the task is a shell, in which this command was typed
    if "SLURM_STEP_ID" not in variables and ("SLURM_JOB_ID" in variables or nodes == 1):
        return 1  # no step of the job runs this, and no launcher stands in for SLURM
    return int(variables.get("SLURM_NTASKS", 1))
