"""Unwrapped jobs on real Slurm, under the generated defaults: a scrape a minute, and no privileges."""

import argparse
import json
import sys
import time

from jobmem_exporter.base.units import MIB
from tests.support.lab import cluster
from tests.support.lab_site import mailing, open_folder, site
from tests.support.unwrapped_jobs import Jobs, endings_in, mails_about

MAIL_SECONDS = 60
REPORTS = """
import json, sys, jobmem
runs = [jobmem.load(job, prometheus=sys.argv[1]) for job in sys.argv[2:]]
print(json.dumps([jobmem.diagnose(run).to_dict() for run in runs]))
"""
# The least that each spiking job can finish with, in MiB.
NEEDS = {"spike": 420, "last-spike": 420, "brief-spike": 300}


def submit_all(jobs, leak_seconds):
    asks, leak = "--mail-type=END,FAIL", f"work =20 +{170 / leak_seconds}:3600"
    jobs.submit("leak", leak)
    jobs.submit("leak-mail", leak, asks)
    jobs.submit("timeout", "work =50 600", "--time=1")
    jobs.submit("timeout-leak", "work +1:600", "--time=1", asks)
    jobs.submit("array", "work =30 70; [ $SLURM_ARRAY_TASK_ID != 1 ] || work =400", "--array=0-3")
    jobs.submit("array-mail", "work 5; [ $SLURM_ARRAY_TASK_ID != 0 ] || work =400", "--array=0-3%2", asks)
    jobs.submit("array-fine", "work =$((20 + 40 * SLURM_ARRAY_TASK_ID)) 5", "--array=0-3")
    jobs.submit("requeue", 'touch $SLURM_JOB_ID.began; [ "$SLURM_RESTART_COUNT" ] || sleep 600; work =50 8')
    jobs.submit(
        "requeue-kill", 'touch $SLURM_JOB_ID.began; [ "$SLURM_RESTART_COUNT" ] || sleep 600; work 5 =400'
    )
    jobs.submit("spike", "work =20 20 ^400 50", "--mem=1G")
    jobs.submit("last-spike", "work =20 65 ^400", "--mem=1G")
    jobs.submit("brief-spike", "work 3 ^300 2", "--mem=1G")
    jobs.submit("spike-kill", "work =50 65 ^400")
    jobs.submit("spike-kill-mail", "work =50 30 ^400", asks)
    jobs.submit("brief", "work =50 5")
    jobs.submit("brief-kill", "work 4 =400")
    jobs.submit("instant-kill", "work =400", asks)
    jobs.submit("failure", "work =50 5; exit 3")
    jobs.submit("cancelled", "work =50 10; scancel $SLURM_JOB_ID; sleep 60")
    jobs.submit("two-nodes", f"srun {sys.executable} -IS work.py =60 20", "--nodes=2")
    jobs.submit("steady", "work =100 80", asks)
    jobs.requeue("requeue")
    jobs.requeue("requeue-kill")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--leak-seconds", type=int, default=900, help="a verdict needs ten scrapes")
    parser.add_argument("--verbose", action="store_true", help="print every mail, and the scan")
    options = parser.parse_args()
    with (
        cluster() as lab,
        open_folder() as folder,
        site(lab, folder, timings="", n2_details=False) as running,
        mailing(lab, folder),
    ):
        jobs = Jobs(lab, running.server.url)
        submit_all(jobs, options.leak_seconds)
        truth = {name: jobs.accounted(name, options.leak_seconds + 120) for name in jobs.ids}
        last_at = max(one.ended_at for some in truth.values() for one in some)
        time.sleep(max(0, last_at + running.config.interval + 2 - time.time()))
        printed = lab.run(sys.executable, "-c", REPORTS, running.server.url, *jobs.ids.values()).stdout
        reports = dict(zip(jobs.ids, json.loads(printed), strict=True))
        scanned = json.loads(jobs.jobmem("scan", "--json"))["jobs"]
        kills = [(name, one) for name, some in truth.items() for one in some if one.ending == "oom-kill"]
        mails = {kill: mails_about(running, kill.label) for _, kill in kills}
        if options.verbose:
            print(*(f"{mail['subject']}\n{mail['parts']['text/plain']}" for mail in running.mail()), sep="\n")
            print(
                jobs.jobmem("scan"), jobs.jobmem("scan", "--by", "name"), (folder / "log").read_text()[-2000:]
            )

    expected = {name: sorted(one[:2] for one in some) for name, some in truth.items()}
    wrong = [name for name in truth if endings_in(reports[name]) != expected[name]]
    every = sorted(pair for pairs in expected.values() for pair in pairs)
    agrees = sorted((job["job_id"], job["ending"]) for job in scanned) == every
    lowered = [name for name, _ in kills if reports[name]["recommended_bytes"]]
    unsafe = [name for name, mib in NEEDS.items() if (reports[name]["recommended_bytes"] or 0) < mib * MIB]
    delays = [
        min(
            (mail["at"] - kill.ended_at for mail in found if "killed for memory" in mail["text"]), default=1e9
        )
        for kill, found in mails.items()
    ]
    print(f"{len({label for label, _ in every})} jobs, {len(every)} attempts, {len(kills)} killed for memory")
    print(f"Reports whose endings differ from sacct's: {wrong or 'none'}; the scan agrees: {agrees}")
    print(f"Killed jobs given a --mem: {lowered or 'none'}")
    print(f"Spikes that the advised --mem does not cover: {unsafe or 'none'}")
    print(f"Peaks in MiB: { {name: (reports[name]['peak_held_bytes'] or 0) >> 20 for name in NEEDS} }")
    print(f"Seconds from each kill to its mail: {sorted(map(round, delays))}; target at most {MAIL_SECONDS}")
    print(f"Verdicts on the leaks: {[reports[name]['verdict'] for name in ('leak', 'leak-mail')]}")
    return int(bool(wrong or lowered or unsafe or not agrees or max(delays) > MAIL_SECONDS))


if __name__ == "__main__":
    sys.exit(main())
