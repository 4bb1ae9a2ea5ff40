"""Follows docs/admins.md in a virtual machine with systemd, cgroup v2 and Debian's own Slurm units.

The commands are the guide's. Left out are those that need the network, an editor, Docker or Grafana.
Then a job leaks until it is killed, and the confined services must see it. Needs root and dbus.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import ROOT

LEFT_OUT = re.compile(r"pip install|apt-get|docker|chown 65534|/etc/grafana|^ssh ")
MACHINE = r"""
set -eu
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
NodeName=$(hostname) NodeAddr=127.0.0.1 CPUs=8 RealMemory=2000
PartitionName=main Nodes=ALL Default=YES
CONF
printf 'CgroupPlugin=cgroup/v2\nConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n' >/etc/slurm/cgroup.conf
ip address add 127.0.0.10/8 dev lo  # With only 127.0.0.1, Slurm resolves no names.
echo "127.0.0.1 localhost $(hostname)" >/etc/hosts
useradd -m alice
systemctl start dbus munge
systemctl start slurmctld slurmd
until sinfo -h -o %t | grep -q idle; do sleep 2; done

/usr/bin/python3 -m venv --without-pip /opt/jobmem
mount --bind "$1" /opt/jobmem/lib/python*/site-packages
sed '1s|.*|#!/opt/jobmem/bin/python|' "$1/bin/jobmem" | install /dev/stdin /opt/jobmem/bin/jobmem
faster() { echo 'interval: 10s' >>"$1"; }
EDITOR=faster
"""
DRILL = r"""
await() {
    until promtool query instant http://localhost:9090 "$2" | grep -q '=>'; do sleep 3; done
    echo "seen: $1"
}
echo 'import time
kept = []
while True:
    kept.append(b"x" * (1 << 20))
    time.sleep(0.7)' >~alice/grow.py
su - alice -c '/opt/jobmem/bin/jobmem sbatch --run-id drill --mem=300M -t 30 --wrap "python3 grow.py"'
await "the job, with its owner and run ID" 'jobmem_job_info{user="alice",run_id="drill"}'
await "its processes" 'jobmem_process_memory_bytes{role="main"}'
await "a scan" 'jobmem_scan_success == 1'
install -D -t /etc/systemd/system/jobmem-exporter.service.d /etc/jobmem/systemd/process-details.conf
systemctl daemon-reload
systemctl restart jobmem-exporter
await "the details that need capabilities" 'jobmem_process_proportional_bytes{role="main"}'
await "the alert on its kill" 'ALERTS{alertname="JobmemOomKill",user="alice",alertstate="firing"}'
await "no failing source" 'min(jobmem_source_success) == 1'
while [ "$(squeue -h)" ]; do sleep 3; done
cat ~alice/slurm-1.out
# Under emulation the analysis in the job may run out of time, so the report is asked for.
su - alice -c '/opt/jobmem/bin/jobmem report drill' >/run/report
cat /run/report
grep -q 'LEAK. Job 1 was killed for memory' /run/report
[ -z "$(systemctl --failed --no-legend | tee /dev/stderr)" ]
"""


def guide_commands():
    install = (ROOT / "docs" / "admins.md").read_text().partition("## Install")[2].partition("\n## ")[0]
    lines = "".join(re.findall(r"```sh\n(.*?)```", install, re.DOTALL)).splitlines()
    text = "\n".join(line for line in lines if not LEFT_OUT.search(line)).replace(" grafana-server", "")
    # Nobody types as fast as a script does.
    return text.replace(
        "promtool", "until curl -sf --fail-early localhost:909{0,3}/-/ready; do sleep 2; done; promtool"
    )


def main():
    machine = ROOT / "tests" / "lab" / "cgroup2-vm"
    subprocess.run([machine, "--prepare"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        site, script = Path(folder, "site"), Path(folder, "guest.sh")
        subprocess.run([sys.executable, "-m", "pip", "install", "-qq", "--target", site, ROOT], check=True)
        script.write_text(MACHINE + guide_commands() + DRILL)
        settings = {"SYSTEMD": "1", "VM_RAM": "4G", "VM_TIMEOUT": "900"}
        sys.exit(subprocess.run([machine, "bash", script, site], env=os.environ | settings).returncode)


if __name__ == "__main__":
    main()
