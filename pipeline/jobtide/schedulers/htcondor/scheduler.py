"""The descriptor of HTCondor."""

from jobtide.changes.job_rules import BY_PERIOD, JobRules
from jobtide.schedulers.descriptor import Scheduler
from jobtide.schedulers.htcondor import DIALECT, ad_files, ads_json, attempts, event_log, preset, slots, unread

SCHEDULER = Scheduler(
    formats=(ads_json.FORMAT, slots.FORMAT, ad_files.FORMAT, event_log.FORMAT),
    unread=unread.UNREAD,
    preset=preset.PRESET,
    jobs=JobRules(BY_PERIOD._replace(locate=attempts.locate), DIALECT.ids),
)
