"""The descriptor of Slurm."""

from jobtide.changes.job_rules import BY_SUBMIT_TIME, JobRules
from jobtide.schedulers.descriptor import Scheduler
from jobtide.schedulers.slurm import (
    DIALECT,
    accounting_table,
    assoc_mgr,
    attempts,
    audit,
    controller_log,
    job_json,
    job_text,
    jobcomp,
    jobcomp_json,
    node_json,
    node_logs,
    node_text,
    preset,
    prolog,
    queue_table,
    resizes,
    sacct,
    sacctmgr,
    sinfo_json,
    unread,
)

SCHEDULER = Scheduler(
    formats=(
        job_text.FORMAT,
        job_json.FORMAT,
        queue_table.FORMAT,
        node_text.FORMAT,
        sinfo_json.FORMAT,
        node_json.FORMAT,
        accounting_table.FORMAT,  # before sacct, whose signature also matches its header
        sacct.FORMAT,
        sacctmgr.FORMAT,
        assoc_mgr.FORMAT,
        jobcomp.FORMAT,
        jobcomp_json.FORMAT,
        node_logs.SYSLOG,  # before the controller's own log, whose signature also matches its lines in syslog
        controller_log.FORMAT,
        prolog.FORMAT,
    ),
    unread=unread.UNREAD,
    in_node_logs=node_logs.IN_NODE_LOGS,
    preset=preset.PRESET,
    accounting=audit.ACCOUNTING,
    oversubscription=audit.oversubscription,
    jobs=JobRules(BY_SUBMIT_TIME._replace(locate=attempts.locate, divide=resizes.divide), DIALECT.ids),
)
