"""`berth export` and `berth apply`."""

from contextlib import closing

import pytest
import yaml

from tests.harness import Berth, at, expect

ODD = "no: #'1.5' ünï"


@pytest.fixture
def institute(berth):
    """It uses every kind of entry, with values that YAML could misread."""
    puts = {
        "pools/gpu": {
            "quantum": {"memory": "1Gi", "gpu": 0.25},
            "shared": {"matlab": 4},
            "max_duration": "1.5s",
            "default_duration": 1,
            "strategy": "spread",
            "auto_preempt": True,
            "max_grace": 0,
            "queue": {
                "order": "smallest",
                "patience": 0,
                "half_life": 0,
                "weights": {"gpu": 10, "cpu": 0.1},
            },
        },
        "pools/gone": {},
        "nodes/a": {
            "pool": "gpu",
            "capacity": {"cpu": 8, "memory": "64Gi", "gpu": 2},
            "labels": {"old": "x"},
        },
        "tenants/zoology": {"max_priority": None, "budgets": {"gpu": {"gpu": 0.000001}, "gone": {"cpu": 1}}},
        "tenants/birds": {
            "may_borrow": False,
            "max_priority": -3,
            "quotas": {"gpu": {"gpu": 0}},
            "user_quotas": {"gpu": {"gpu": 0.25}},
            "borrow_limits": {"gpu": {"gpu": 0, "memory": "1Gi"}},
            "budget_period": "week",
            "max_queued": 0,
            "max_duration": "36h",
        },
        "tenants/2027": {"parent": "zoology", "weight": 0.5, "oidc_groups": {ODD: "viewer"}},
        "tenants/ants": {"parent": "2027", "quotas": {"gpu": {"memory": "1500Mi", "cpu": 4}}},
        "slice-banks/small": {
            "pool": "gpu",
            "tenant": "ants",
            "block": {"cpu": 2},
            "slice": {"cpu": 1},
            "spare": 1,
            "selector": {"old": ["x", "y"]},
            "tolerations": [{"key": "spot"}, {"key": "team", "value": "1"}],
        },
    }
    for path, body in puts.items():
        expect(berth.put(f"/v1/{path}", json=body), 201)
    expect(berth.delete("/v1/pools/gone"), 200)
    patch = {
        "labels": {"rack": "1", "old": None, ODD: "null"},
        "taints": [],
        "capacity": {"cpu": 6, "gpu_memory": "40Gi"},
        "gpus": [{}, {"usable": False, "reason": "Xid 79\nagain"}],
    }
    expect(berth.patch("/v1/nodes/a", json=patch), 200)


def test_an_export_applied_to_an_empty_berth_exports_the_same_text(
    institute, berth, cli, command_for, tmp_path
):
    expect(berth.patch("/v1/nodes/a", json={"state": "draining"}), 200)
    text = cli("export").stdout
    assert "memory: 1500Mi" in text
    assert cli("apply", "-", stdin=text).stdout == "Nothing differs.\n"
    with closing(Berth(f"sqlite:///{tmp_path / 'empty.db'}", berth.clock)) as empty:
        other = command_for(empty)
        backwards = {
            section: dict(reversed(entries.items())) for section, entries in yaml.safe_load(text).items()
        }
        assert (
            "+ tenants.ants" in other("apply", "-", stdin=yaml.safe_dump(backwards, sort_keys=False)).stdout
        )
        assert other("export").stdout == text
        for path in ("pools/gpu", "tenants/birds", "tenants/2027", "slice-banks/small"):
            assert empty.read(path)["etag"] == berth.read(path)["etag"], path
        empty.refusal("unsatisfiable", {"cpu": 1}, pool="gpu")

        empty.node("a", pool="gpu", cpu=8, memory="64Gi", gpu=2, labels={"old": "x"})
        assert other("export").stdout == text
        for field in ("state", "labels", "capacity", "gpus", "free"):
            assert empty.read("nodes/a")[field] == berth.read("nodes/a")[field]


def test_it_shows_the_difference_and_deletes_only_with_prune(institute, berth, cli):
    before = cli("export").stdout
    text = (
        "pools: {gpu: {}}\ntenants:\n  zoology: {parent: ants}\n  ants: {quotas: {gpu: {cpu: 5}}}\n  bees:\n"
    )
    shown = cli("apply", "-", "--dry-run", stdin=text).stdout
    assert "~ tenants.ants\n" in shown
    assert "    quotas.gpu.cpu: 4 -> 5\n" in shown
    assert cli("export").stdout == before
    assert cli("apply", "-", stdin=text).stdout == shown
    assert berth.read("tenants/2027")
    pruned = cli.json("apply", "-", "--prune", stdin=text)["changes"]
    assert [(one["name"], one["after"]) for one in pruned] == [
        (name, None) for name in ("2027", "birds", "small", "a")
    ]
    assert berth.read("nodes/a")["labels"] == {"old": "x"}


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("tenants: {ants: {wieght: 2}}", "did you mean 'weight'"),
        ("tenants: {ants: {quotas: {gpus: {cpu: 1}}}}", "tenants.ants.quotas.gpus"),
        ("tenants: {zoology: {parent: ants}}", "cycle"),
        ("tenants: {ants: {parent: nobody}}", "no tenant 'nobody'"),
        ("nodes: {aa: {state: down}}", "nodes.aa: there is no node 'aa'"),
        ("nodes: {a: {capacity: {gpu: 1000000}}}", "capacity"),
        ("banks: {big: {tenant: nobody, block: {cpu: 1}, slice: {cpu: 1}}}", "banks.big"),
        ("nodes: {a: {labels: {rack: 1}}}", "labels.rack: give a string, in quotes"),
        ("tenant: {}", "did you mean 'tenants'"),
    ],
)
def test_one_invalid_part_changes_nothing(institute, cli, fault, said):
    before = cli("export").stdout
    assert said in cli("apply", "-", stdin=f"pools: {{new: {{}}}}\n{fault}", exits=2).stderr
    assert cli("export").stdout == before


def test_a_prune_that_meets_a_booking_changes_nothing(institute, berth, cli):
    berth.reserve({"cpu": 1}, pool="gpu", tenant="ants", start=at(100), duration=10)
    before = cli("export").stdout
    assert (
        "'ants' has reservations" in cli("apply", "-", "--prune", stdin="pools: {gpu: {}}", exits=75).stderr
    )
    assert cli("export").stdout == before


def test_an_older_file_revives_no_node_and_expect_guards_against_a_newer_edit(institute, berth, cli):
    text = cli("export").stdout
    expect(berth.patch("/v1/nodes/a", json={"state": "down"}), 200)
    assert "stays down" in cli("apply", "-", stdin=text).stderr
    assert berth.read("nodes/a")["state"] == "down"
    preview = cli.json("apply", "-", "--dry-run", stdin=text)["preview"]
    cli("tenants", "set", "ants", "--weight", 3)
    cli("apply", "-", "--expect", preview, stdin=text, exits=75)
    assert berth.read("tenants/ants")["weight"] == 3


def test_a_file_that_drains_a_node_does_not_revive_it(berth, cli):
    berth.node("a", cpu=1)
    expect(berth.patch("/v1/nodes/a", json={"state": "down"}), 200)
    assert "stays down" in cli("apply", "-", stdin="nodes: {a: {state: draining}}").stderr
    assert berth.read("nodes/a")["state"] == "down"
    cli("apply", "-", stdin="nodes: {a: }")
    assert berth.read("nodes/a")["state"] == "down"
    cli("apply", "-", stdin="nodes: {a: {state: ready}}")
    assert berth.read("nodes/a")["state"] == "ready"


def test_a_bank_that_moves_to_a_pool_with_no_nodes_gives_its_blocks_back(berth, cli):
    berth.node("a", cpu=4)
    bank = "banks: {small: {pool: %s, block: {cpu: 1}, slice: {cpu: 1}, spare: 2}}\npools: {new: {}}"
    cli("apply", "-", stdin=bank % "default")
    assert berth.read("slice-banks/small")["slices_total"] == 2
    cli("apply", "-", stdin=bank % "new")
    assert berth.read("slice-banks/small")["slices_total"] == 0
    assert berth.read("reservations", state="active")["items"] == []


def test_a_booked_node_that_has_not_registered_stays_in_its_pool(berth, cli):
    cli("apply", "-", stdin="nodes: {a: {pool: default}}\npools: {new: {}}")
    berth.reserve(every_node=True, exclusive=True)
    expect(berth.put("/v1/configuration", json={"nodes": {"a": {"pool": "new"}}}), 409, "in_use")


@pytest.mark.parametrize("change", ["block: {cpu: 1}", "pool: new, block: {cpu: 1, seat: 1}"])
def test_a_shared_resource_goes_with_the_idle_blocks_that_hold_it(berth, cli, change):
    berth.node("a", cpu=4)
    text = "pools: {default: {%s}, new: {shared: {seat: 2}}}\nbanks: {small: {%s, slice: {cpu: 1}, spare: 1}}"
    cli("apply", "-", stdin=text % ("shared: {seat: 2}", "block: {cpu: 1, seat: 1}"))
    cli("apply", "-", stdin=text % ("", "block: {cpu: 1, seat: 1}"), exits=75)
    cli("apply", "-", stdin=text % ("", change))
    assert berth.read("slice-banks/small")["slices_total"] == (0 if "pool" in change else 1)
