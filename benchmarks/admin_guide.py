"""Follows docs/admins.md in a virtual machine with systemd, cgroup v2 and Debian's own Slurm units.

The commands are the guide's. Left out are those that need the network, and ssh.
Then jobs leak until they are killed, at Yama 1, 0 and 2, and every generated unit must do its part.
It needs root and dbus, and takes half an hour.
"""

import os
import re
import subprocess
import sys
from functools import partial

from tests.support import ROOT
from tests.support.lab_site import open_folder

LEFT_OUT = re.compile(r"pip install|^dnf |-m venv|node/build|^export ")
MACHINE = r"""
set -eu
trap '[ $? = 0 ] || journalctl --no-pager -n 60' EXIT
cat >/etc/slurm/slurm.conf <<CONF
ClusterName=vm
SlurmctldHost=$(hostname)(127.0.0.1)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
MailProg=/bin/true
AccountingStorageType=accounting_storage/slurmdbd
MessageTimeout=60
NodeName=$(hostname) NodeAddr=127.0.0.1 CPUs=8 RealMemory=2000
PartitionName=main Nodes=ALL Default=YES
CONF
printf 'CgroupPlugin=cgroup/v2\nConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n' >/etc/slurm/cgroup.conf
ip address add 127.0.0.10/8 dev lo  # With only 127.0.0.1, Slurm resolves no names.
echo "127.0.0.1 localhost $(hostname)" >/etc/hosts
useradd -m alice
useradd -m bob
groupadd hpc-support
systemctl start dbus munge
cp -r "$1/db" /run/db
systemd-run mariadbd --no-defaults --user=root --datadir=/run/db --innodb-log-file-size=8M \
    --skip-grant-tables --bind-address=127.0.0.1 --socket=/run/db/socket
touch /run/inbox
systemd-run python3 -I "$PWD/tests/support/inbox.py" /run/inbox 8080 25
printf '%s\n' DbdHost=localhost SlurmUser=slurm StorageType=accounting_storage/mysql StorageHost=127.0.0.1 |
    install -m 600 -o slurm /dev/stdin /etc/slurm/slurmdbd.conf
until [ -S /run/db/socket ]; do sleep 2; done
systemctl start slurmdbd
until sacctmgr show cluster &>/dev/null; do sleep 2; done
systemctl start slurmctld slurmd
until sinfo -h -o %t | grep -q idle; do sleep 2; done
sacctmgr -i add user alice,bob account=root

/usr/bin/python3 -m venv --without-pip /opt/jobmem
mount --bind "$1/site" /opt/jobmem/lib/python*/site-packages
sed '1s|.*|#!/opt/jobmem/bin/python|' "$1/site/bin/jobmem" | install /dev/stdin /opt/jobmem/bin/jobmem
await() {
    local give_up=$((SECONDS + 600))
    until eval "$2"; do
        ((SECONDS < give_up)) || { echo "never seen: $1"; cat /run/inbox; exit 1; }
        sleep 3
    done
    echo "seen at $SECONDS s: $1"
}
ready() { until curl -sf "localhost:$1"; do sleep 2; done; }
set -x
"""
DRILL = r"""
set +x
has() { promtool query instant http://localhost:9090 "$1" | grep -q '=>'; }
as() { su - $1 -c "PATH=/opt/jobmem/bin:\$PATH JOBMEM_SITE_DIR=/shared/jobmem; export JOBMEM_SITE_DIR; $2"; }
proxied() {
    curl -sf -H "Authorization: Bearer $(cat /shared/jobmem-tokens/$1)" \
        "localhost:8427/api/v1/query?query=jobmem_job_info" >/run/answer && grep -q alice /run/answer
}
echo 'import time
kept = []
while True:
    kept.append(b"x" * (1 << 19))
    time.sleep(0.8)' >~alice/grow.py
submit() { as alice "sbatch --parsable -t 30 $*"; }
mailed() { await "$1" "grep 'Job $2 (wrap) was killed' /run/inbox | grep -q '$3'"; }
echo 1 >/proc/sys/kernel/yama/ptrace_scope
python=$(submit --mem=150M --wrap "'python3 grow.py'")
await "a job, with its owner" "has 'jobmem_job_info{user=\"alice\"}'"
await "its processes" "has 'jobmem_process_memory_bytes{role=\"main\"}'"
await "a scan" "has 'jobmem_scan_success == 1'"
await "her jobs through the proxy" "proxied alice"
if proxied bob; then exit 1; fi
grep -q success /run/answer
mailed "the Python line in the mail, at Yama 1" $python 'appended at grow.py:4'
recording=$(ls /shared/jobmem/*/$python.*.jsonl)
as alice "head -c 1 $recording"
if as bob "head -c 1 $recording"; then exit 1; fi

echo 0 >/proc/sys/kernel/yama/ptrace_scope
python=$(submit --mem=180M --wrap "'python3 grow.py'")
await "a recording" "ls /shared/jobmem/*/$python.*.inspection &>/dev/null"
install -D -t /etc/systemd/system/jobmem-exporter.service.d /etc/jobmem/systemd/process-details.conf
systemctl daemon-reload
systemctl restart jobmem-exporter jobmem-auto-attach
await "the details that need capabilities" "has 'jobmem_process_proportional_bytes{role=\"main\"}'"
await "no failing source" "has 'min(jobmem_source_success) == 1'"
mailed "the Python line in the mail, at Yama 0 and after a restart" $python 'appended at grow.py:4'
[ "$(ls /shared/jobmem/*/$python.*.jsonl | wc -l)" = 1 ]
echo "Warned in time: $(grep JobmemKillAhead /run/inbox | grep -o 'Job [0-9]*' | sort -u | wc -l) of 2"

echo 2 >/proc/sys/kernel/yama/ptrace_scope
curve=$(submit --mem=150M --wrap "'python3 grow.py'")
as alice "JOBMEM_PROMETHEUS=http://127.0.0.1:8427 JOBMEM_PROMETHEUS_TOKEN_FILE=/shared/jobmem-tokens/alice \
    jobmem report $python" | tee /dev/stderr | grep -q 'appended at grow.py:4'
await "the curve alone, at Yama 2" "grep -qs 'only the curve' /shared/jobmem/*/$curve.*.jsonl"
[ -z "$(find /shared/jobmem -name "$curve.*.inspection")" ]
await "the verdict of an ended job" "has 'last_over_time(jobmem_scan_final_verdict{verdict=\"leak\"}[1h])'"
journalctl -o cat -u jobmem-auto-attach
systemctl is-active jobmem-{exporter,auto-attach,scan,mail,proxy,store,prometheus,alertmanager,targets.timer}
[ -z "$(systemctl --failed --no-legend | tee /dev/stderr)" ]

# Emulation is too slow to name a compiled line beside the servers.
scancel $curve
systemctl stop jobmem-{exporter,scan,mail,proxy,store,prometheus,alertmanager,targets.timer}
for yama in 1 0; do
    echo $yama >/proc/sys/kernel/yama/ptrace_scope
    c=$(submit --mem=200M --wrap "'srun $1/frames'")
    await "the C line, at Yama $yama" "grep -qs 'kept.*frames.c.,11,' /shared/jobmem/*/$c.*.inspection"
    scancel $c
done
"""
STAND_INS = {
    "dist/": "$1/",
    " $(sinfo -hN -o %N | sort -u)": "",  # The server is the only node.
    "SERVER": "127.0.0.1",
    "0.0.0.0": "127.0.0.1",
    "YOU ": "alice; await 'the test mail' 'grep -q JobmemTest /run/inbox' ",
    # Nobody types as fast as a script does.
    "amtool": "ready 9093/-/ready; amtool",
    "/opt/jobmem/bin/jobmem scan": "ready 9090/-/ready; /opt/jobmem/bin/jobmem scan",
    "/etc/jobmem/bin/make-tokens": "ready 8428/health; /etc/jobmem/bin/make-tokens",
}


def guide_commands():
    """The guide's commands in their order, with its settings added to config.yml where it shows them."""
    script = ""
    for kind, block in re.findall(r"```(sh|yaml)\n(.*?)```", (ROOT / "docs" / "admins.md").read_text(), re.S):
        script += block if kind == "sh" else f"cat >>/etc/jobmem/config.yml <<YAML\n{block}YAML\n"
    script = "\n".join(line for line in script.splitlines() if not LEFT_OUT.search(line))
    for written, meant in STAND_INS.items():
        script = script.replace(written, meant)
    return script


def prepare(folder):
    """Does here what needs the network, or is slow under emulation."""
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    run([sys.executable, "-m", "pip", "install", "-qq", "--target", folder / "site", ROOT])
    run([ROOT / "tools" / "node" / "build", sys.executable, archive := folder / "jobmem-node.tar.gz"])
    print(f"The archive for nodes has {archive.stat().st_size / 1e6:.1f} MB (target 15)")
    run(["gcc", "-O1", "-g", "-o", folder / "frames", ROOT / "benchmarks" / "unwrapped_cases" / "frames.c"])
    database = ["--no-defaults", "--user=root", f"--datadir={folder}/db", "--innodb-log-file-size=8M"]
    run(["mariadb-install-db", *database, "--skip-test-db"])


def main():
    machine = ROOT / "tests" / "lab" / "cgroup2-vm"
    subprocess.run([machine, "--prepare"], check=True)
    with open_folder() as folder:
        prepare(folder)
        (script := folder / "guest.sh").write_text(MACHINE + guide_commands() + DRILL)
        settings = {"SYSTEMD": "1", "VM_RAM": "4G", "VM_TIMEOUT": "3600", "VM_THREAD": "single"}
        sys.exit(subprocess.run([machine, "bash", script, folder], env=os.environ | settings).returncode)


if __name__ == "__main__":
    main()
