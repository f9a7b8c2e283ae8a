"""Made-up records of LSF, in the layout of release 10.1."""

import json
from types import SimpleNamespace

from tests.support.simulation import T0, captured

USAGE = "1.5 0.25" + " 0" * 17
REQUEST = '"select[type == any] order[r15s:pg] {}"'


def _hosts(hosts):
    return " ".join([str(len(hosts)), *(f'"{host}"' for host in hosts)])


def finish(job, start, end, status=64, exit_status=0, info=0, index=0, hosts=("g1", "g1"), gpus="", **more):
    """Times are offsets from T0."""
    usual = {"ranges": "0", "submit": 0, "slots": hosts, "resized": start, "to": "", "about": "", "asked": ""}
    own = SimpleNamespace(
        **usual | {"run": end - (end if start is None else start), "request": REQUEST.format(gpus)} | more
    )
    hosts, slots = (_hosts(each if start is not None else ()) for each in (hosts, own.slots))
    started, resized = (0 if each is None else T0 + each for each in (start, own.resized))
    return (
        f'"JOB_FINISH" "10.108" {T0 + end} {job} 7001 0 2 {T0 + own.submit} 0 0 {started} "ana" "gpu" "{own.asked}"'
        f' "" "" "login" "/home" "" "" "" "file" 0 {hosts} {status} 1.0 "say ""hi""" "run --token hunter2" {USAGE} ""'
        f' "physics" {exit_status} 2 "" "" {index} 2048 0 "" "" "" "" 0 "" {info} "" -1 "/ana" "" "" "" -1 "" "" 5136 ""'
        f' {resized} "" "{own.about}" 1 1032 "0" 0 0 -1 1024 {own.request} "" -1 "{own.to}" -1 0 "" 0 0 "" {own.run}'
        f' "/home" 0 "" 0.000000 0.00 0.00 0.00 0.00 {slots} -1 {own.ranges} 0\n'
    )


def resize(job, start, since, at, before, change, is_shrink=True):
    times = f'{T0 + start} 7001 "ana" {int(is_shrink)} {T0 + since} {T0 + at}'
    return f'"JOB_RESIZE" "10.108" {T0 + at} {job} 0 {times} {_hosts(before)} {_hosts(change)}\n'


def new(job, name=""):
    return (
        f'"JOB_NEW" "10.108" {T0} {job} 7001 0 2 {T0} 0 0 -65535 0 0 "ana"{" -1" * 11} ""   1.00 2 "gpu" "" "login" "/home"'
        f' "" "" "" "" "/home" "file" 0 "" "" "{name}" "run --token hunter2" 0 "" "physics" 2\n'
    )


def start(job, at, index=0, hosts=("g1", "g1"), gpus="", slots=(), to="", bits=4):
    return (
        f'"JOB_START" "10.108" {T0 + at} {job} {bits} 0 0 1.0 {_hosts(hosts)} "" "" 0 "" {index} "" 1 0'
        f' {REQUEST.format(gpus)} "" -1 "{to}" -1 0 "" -1 {_hosts(slots)} 0\n'
    )


def status(job, at, bits, exit_status=0, info=0, index=0):
    return f'"JOB_STATUS" "10.108" {T0 + at} {job} {bits} 0 0 0.0 {(T0 + at) * (bits > 16)} 0 {exit_status} {index} {info} 0 0\n'


def bjobs(at, *records):
    usual = {"USER": "ana", "QUEUE": "gpu", "SUBMIT_TIME": "Mar  1 09:00", "START_TIME": "", "FINISH_TIME": ""}
    reply = {"COMMAND": "bjobs", "JOBS": len(records), "RECORDS": [usual | each for each in records]}
    return captured(T0 + at) + json.dumps(reply, indent=2) + "\n"


def bhosts(at, **states):
    records = [{"HOST_NAME": name, "STATUS": state, "MAX": "8", "NGPUS": "4"} for name, state in states.items()]
    return (
        captured(T0 + at)
        + json.dumps({"COMMAND": "bhosts", "HOSTS": len(records), "RECORDS": records}, indent=2)
        + "\n"
    )
