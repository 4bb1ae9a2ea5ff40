"""Programs that start the work and do none of it themselves, by where that work then runs."""

SLURM_CLIENTS = frozenset({"srun", "sbatch", "salloc"})
MPI_LAUNCHERS = frozenset({"mpirun", "mpiexec", "mpiexec.hydra", "prterun", "orterun"})
# What these start on the job's other nodes is recorded there.
ACROSS_NODES = MPI_LAUNCHERS | {"srun"}
# A daemon runs the work, outside the client's processes.
CONTAINER_CLIENTS = frozenset({"docker", "docker-compose", "podman-remote", "nerdctl", "ctr", "kubectl"})
OTHER_CLIENTS = frozenset(
    {"ssh", "qsub", "qrsh", "bsub", "blaunch", "pbsdsh", "jsrun", "aprun", "systemd-run"}
)

_SHELLS = "sh bash dash zsh ksh csh tcsh fish busybox slurm_script"
_UTILITIES = "env time timeout nice nohup stdbuf xargs flock sleep tee sudo script"
_NODE_DAEMONS = "slurmstepd orted prted hydra_pmi_proxy"
_FRAMEWORKS = "torchrun pt_elastic accelerate deepspeed uv conda mamba micromamba pixi"
_APPTAINER = "starter starter-suid squashfuse_ll"
# These start the work among their own descendants, or stand by it.
WRAPPERS = ACROSS_NODES.union(*map(str.split, (_SHELLS, _UTILITIES, _NODE_DAEMONS, _FRAMEWORKS, _APPTAINER)))
