"""The readers, on the notation of later versions of Slurm than the one that the other tests run."""

import pytest

from berth.slurm import text
from berth.slurm.cluster import Cluster, Node, Reservation
from berth.slurm.jobs import FIELDS, Job, Share, read_shares, without_free_text
from berth.slurm.notes import Note
from berth.slurm.shapes import CannotHonourError, constraints, shapes

GIB = 2**30
NODE = """NodeName=gpu{number} Arch=x86_64 CoresPerSocket=16
   CPUAlloc=0 CPUEfctv=60 CPUTot=64 CPULoad=0.01
   AvailableFeatures=ib,h100
   ActiveFeatures=ib,h100
   Gres=gpu:h100:4(S:0-1),shard:h100:8(S:0-1),bandwidth:lustre:no_consume:4G
   NodeAddr=gpu{number} NodeHostName=gpu{number} Version=24.11.5
   RealMemory=516096 AllocMem=0 FreeMem=500000 Sockets=2 Boards=1
   CoreSpecCount=2 CPUSpecList=0-3 MemSpecLimit=4096
   State=MIXED+PLANNED ThreadsPerCore=2 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A
   Partitions=gpu,debug
   Reason=RealMemory=1 was wrong [root@1798746470]
"""
TEXTS = {"Name": "x", "MCSLabel": "", "Account": "lab", "WCKey": ""}
JOB = """JobId=41 JobName={name}
   UserId=ada(1000) GroupId=ada(1000) MCS_label=N/A
   Priority=0 Nice=0 Account=lab QOS=normal
   ReqNodeList=(null) ExcNodeList=gpu01
   NumNodes=2-2 NumCPUs=12 NumTasks=4 CPUs/Task=3 ReqB:S:C:T=0:0:*:*
   ReqTRES=cpu=12,mem=18G,node=2,billing=12,gres/gpu=4
   AllocTRES=(null)
   Socks/Node=* NtasksPerN:B:S:C=2:0:*:* CoreSpec=*
   JOB_GRES=gpu:h100:4
     Nodes=gpu02 CPU_IDs=4-7,36-37 Mem=9216 GRES=gpu:h100:2(IDX:0,3)
     Nodes=gpu[03-04] CPU_IDs=4-9 Mem=9216 GRES=gpu:h100:2(IDX:1-2),shard:h100:2(0/2,2/2,0/2,0/2)
   MinCPUsNode=6 MinMemoryCPU=1.50G MinTmpDiskNode=0
   Features=ib DelayBoot=00:00:00
   SubmitLine=sbatch --comment '
     Nodes=gpu01 CPU_IDs=0 Mem=1 GRES='
   TresPerTask=cpu=3,gres/gpu:h100=1
"""


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("gpu:2", [("gpu", None, 2)]),
        ("gres:gpu:a100:2", [("gpu", "a100", 2)]),
        ("gres/gpu:a100:2,gres/shard:4", [("gpu", "a100", 2), ("shard", None, 4)]),
        ("cpu=8,gres/gpu:h100=1", [("gpu", "h100", 1)]),
        ("gres/gpu", [("gpu", None, 1)]),
        ("gres/gpu:3090:3", [("gpu", "3090", 3)]),
        ("gpu:a100_3g.20gb:1(IDX:5)", [("nvidia.com/mig-3g.20gb", "a100_3g.20gb", 1)]),
        ("scratch(CNT:20)", [("scratch", None, 20)]),
        ("gres/scratch:2G", [("scratch", None, 2 * GIB)]),
        ("gres/gpu:0", []),
        ("N/A", []),
    ],
)
def test_generic_resources(written, meant):
    assert [(one.resource, one.type, one.amount) for one in text.gres(written)] == meant


def test_host_lists_and_limits():
    assert text.hostlist("login,r[1-2]n[09-10]") == ["login", "r1n09", "r1n10", "r2n09", "r2n10"]
    assert list(map(text.seconds, ["5:00", "1:00:01", "2-00:00:00", "UNLIMITED"])) == [
        300,
        3601,
        172800,
        None,
    ]


def test_what_a_job_has_is_read_whatever_its_owner_wrote():
    name = "x\n     Nodes=gpu09 CPU_IDs=0 Mem=1 GRES=\n   Features=x"
    shares = read_shares(without_free_text(JOB.format(name=name), TEXTS | {"Name": name}))
    assert list(shares) == ["gpu02", "gpu03", "gpu04"]
    assert shares["gpu02"] == Share({"cpu": 6, "memory": 9 * GIB, "gpu": 2}, (0, 3))
    assert shares["gpu04"] == Share({"cpu": 6, "memory": 9 * GIB, "gpu": 2, "shard": 2}, (1, 2))


def test_a_request_on_nodes_with_threads_and_reserved_cores():
    cluster = Cluster(None)
    cluster.settings = {"SelectTypeParameters": "CR_CORE_MEMORY"}
    cluster.nodes = {node.name: node for node in (Node.read(NODE.format(number=f"0{n}")) for n in (1, 2, 3))}
    assert cluster.nodes["gpu01"].capacity == {"cpu": 60, "memory": 500 * GIB, "gpu": 4, "shard": 8}
    listed = {"JobID": "41", "Partition": "gpu", "Feature": "ib", "tres-per-task": "cpu=3,gres/gpu:h100=1"}
    job = Job.read([listed.get(field, "N/A") for field in FIELDS], [])
    details = text.pairs(without_free_text(JOB.format(name="x"), TEXTS))
    details |= {"NumCPUs": "6", "NumTasks": "2", "NtasksPerN:B:S:C": "1:0:*:*", "MinCPUsNode": "3"}
    (way,) = shapes(job, details, cluster)
    assert way[:4] == (2, Share({"gpu": 1, "cpu": 4, "memory": 6 * GIB}), "h100", ("gpu02", "gpu03"))

    cores = "ReservationName=r StartTime=1 EndTime=2\n Nodes=gpu01 NodeCnt=1\n"
    cores += " NodeName=gpu01 CoreIDs=2-4\n TRES=cpu=6"
    assert Reservation.read(cores, cluster.nodes).shares == {"gpu01": Share({"cpu": 6})}


def test_constraints():
    def passes(expression, *features):
        return [test(frozenset(features)) for test in constraints(expression)]

    assert passes("a&(b|c)", "a", "c") == passes("", "a") == [True]
    assert passes("a&(b|c)", "b", "c") == [False]
    assert passes("ib&[r1|r2]", "ib", "r2") == [False, True]
    with pytest.raises(CannotHonourError):
        constraints("[r1*2&r2*4]")


def test_a_users_text_in_a_note_is_neither_a_fact_nor_a_control_code():
    note = Note.read(str(Note("refused", "no \x1b[2J\n {booking=1 ReqNodeList=s1}")))
    assert (note.booking, note.asked) == ("", ())
    assert note.text.isprintable()
