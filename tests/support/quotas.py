"""Made-up output of `scontrol show assoc_mgr`."""

from tests.support.simulation import captured


def association(account, user="", shares="1/0.50/2/1.00", usage="0.00/0.00/0.00", cpus="N(0)", jobs=""):
    return (
        f"ClusterName=lab Account={account} UserName={user and f'{user}(7001)'} Partition= Priority=0 ID=5\n"
        f"    SharesRaw/Norm/Level/Factor={shares}\n    UsageRaw/Norm/Efctv={usage}\n"
        f"    GrpJobs=N(0) GrpJobsAccrue=N(0)\n    GrpTRES=cpu={cpus},mem=N(0),gres/gpu=N(0)\n"
        f"    MaxJobs={jobs} MaxJobsAccrue= MaxSubmitJobs= MaxWallPJ=\n    MaxTRESPJ=\n    MinPrioThresh=\n"
    )


def qos(user, gpus):
    return (
        "\nQOS Records\n\nQOS=normal(1)\n    UsageRaw=0.000000\n    GrpJobs=N(3) GrpWall=N(0.00)\n    MaxWallPJ=60\n"
        f"    Account Limits\n        No Accounts\n    User Limits\n      {user}(7001)\n"
        f"        MaxJobsPU=N(2) MaxJobsAccruePU=N(0)\n        MaxTRESPU=cpu=N(2),gres/gpu={gpus}\n"
    )


def listing(at, *records):
    return f"{captured(at)}Current Association Manager state\n\nAssociation Records\n\n{''.join(records)}"
