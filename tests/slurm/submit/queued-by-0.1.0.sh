#!/bin/bash -p
#SBATCH --mem=1G

:; jobmem_text=$(LC_ALL=C command -p sed '1,/#jobmem:-the-submitted-script-follows$/d' "$0"; echo .); jobmem_script=$0; { command -p chmod u+wx "$jobmem_script" && printf %s "${jobmem_text%.}" >"$jobmem_script"; } 2>/dev/null || { jobmem_script=$(command -p mktemp) && command -p chmod u+wx "$jobmem_script" && printf %s "${jobmem_text%.}" >"$jobmem_script"; }; if @PYTHON@ -I -S @EXPORTER@/jobmem_exporter/launch.py @PATH@ jobmem_slurm.entry '["job", "@RUNS@", "queued", false, null, null]' --check </dev/null >/dev/null 2>&1; then exec @PYTHON@ -I -S @EXPORTER@/jobmem_exporter/launch.py @PATH@ jobmem_slurm.entry '["job", "@RUNS@", "queued", false, null, null]' -- "$jobmem_script" "$@"; fi; echo 'jobmem: cannot start on this node, so the job runs unrecorded.' >&2; exec "$jobmem_script" "$@" #jobmem:-the-submitted-script-follows
#!/bin/sh
#SBATCH --mem=1G
echo ran "$1"; sleep 1; exit 3
