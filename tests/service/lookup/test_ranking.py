import warnings
from dataclasses import replace

import pytest

import warptune
from tests.service.seeding import H100, H200, result, serial, store_winner
from warptune.kernels.core import registry
from warptune.service import shipped
from warptune.service.lookup.catalog import Catalog
from warptune.service.lookup.ranking import look_up
from warptune.service.records import Question

PROBLEM = {"shape": "4096x1024"}


def ask(store, problem=PROBLEM, device="H100", kernel="scan", **more):
    return look_up(Catalog(store), Question(kernel, problem, device, **more)).answer()


def test_exact_has_its_own_time_and_names_the_fingerprint(store):
    winner = store_winner(store, PROBLEM, serial(1024))
    answer = ask(store, {"shape": "4096,1024", "dim": "1", "dtype": "fp32"})
    assert (answer.match, answer.differs, answer.config) == ("exact", [], serial(1024))
    assert (answer.time_us, answer.share_of_roof, answer.fingerprint) == (10, 0.9, winner.fingerprint)


@pytest.mark.parametrize("field", ["driver", "compiler", "source"])
def test_any_other_fingerprint_is_stale_and_borrows_no_time(store, field):
    store_winner(store, PROBLEM, serial(1024))
    answer = ask(store, **{field: "another"})
    assert (answer.match, answer.differs, answer.time_us, answer.measured.time_us) == (
        "stale",
        [field],
        None,
        10,
    )


def test_an_edited_variant_is_stale_except_to_a_caller_that_has_the_old_source(store):
    store_winner(store, PROBLEM, serial(1024), source="old")
    assert (ask(store).match, ask(store, source="other,old").match) == ("stale", "exact")


def test_the_devices_newest_fingerprint_is_used_unless_one_is_sent(store):
    store_winner(store, PROBLEM, serial(1024), driver="570")
    store_winner(store, PROBLEM, serial(2048), driver="580")
    assert (ask(store).config, ask(store).fingerprint.driver) == (serial(2048), "580")
    assert (ask(store, driver="570").config, ask(store, driver="570").match) == (serial(1024), "exact")


def test_nearest_is_in_log_size_on_each_axis(store):
    store_winner(store, {"shape": "4096x1024"}, serial(512))
    store_winner(store, {"shape": "4096x16384"}, serial(1024))
    store_winner(store, {"shape": "1024x20000"}, serial(2048))
    answer = ask(store, {"shape": "4096x5120"})
    assert (answer.match, answer.differs, answer.config, answer.time_us) == (
        "nearest",
        ["shape"],
        serial(1024),
        None,
    )


def test_nearest_prefers_equal_divisibility_and_alignment(store):
    store_winner(store, {"shape": "4096x4096"}, serial(512))
    store_winner(store, {"shape": "4096x5001"}, serial(1024))
    store_winner(store, {"shape": "4096x6000", "offset": 1}, serial(2048))
    assert ask(store, {"shape": "4096x5008"}).config == serial(512)
    assert ask(store, {"shape": "4096x4097"}).config == serial(1024)
    assert ask(store, {"shape": "4096x4096", "offset": 1}).config == serial(2048)


@pytest.mark.parametrize("other", [{"dtype": "float16"}, {"op": "max"}, {"reverse": True}, {"dim": 0}])
def test_nothing_is_borrowed_across_dtypes_or_options(store, other):
    store_winner(store, PROBLEM, serial(1024))
    answer = ask(store, PROBLEM | other)
    assert (answer.match, answer.measured, answer.time_us) == ("heuristic", None, None)


def test_h100_and_h200_never_share_an_exact_hit(store):
    store_winner(store, PROBLEM, serial(1024))
    store_winner(store, {"shape": "8x1024", "op": "max"}, serial(512), device=H200)
    answer = ask(store, device="H200")
    assert (answer.match, answer.differs, answer.time_us) == ("other_device", ["device"], None)
    store_winner(store, {"shape": "65536x64"}, serial(512), device=H200)
    assert ask(store, device="H200").match == "nearest"


def test_a_borrowed_config_that_breaks_a_constraint_is_passed_over(store):
    store_winner(store, {"shape": "4096x2^17"}, serial(1024))
    answer = ask(store, {"shape": "2x2^24"})
    assert (answer.match, answer.variant) == ("heuristic", "lookback")


def test_each_variant_has_a_winner_of_its_own(store):
    knobs = {"tile": 256, "cols": 1, "num_warps": 1, "radix": 8, "registers": 255}
    store_winner(store, PROBLEM, serial(1024))
    store_winner(store, PROBLEM, knobs, variant="lookback", winner="variant", time_us=5.0)
    assert (ask(store).variant, ask(store, variant="lookback").config) == ("serial", knobs)


def test_of_two_overall_winners_the_one_that_beat_todays_code_is_served(store):
    today = tuple(variant.source for variant in registry.variants(registry.get("scan")).values())
    knobs = {"tile": 256, "cols": 1, "num_warps": 1, "radix": 8, "registers": 255}
    store_winner(store, PROBLEM, serial(1024), rivals=today)
    store_winner(store, PROBLEM, knobs, variant="lookback", rivals=("an edited serial", *today[1:]))
    assert ask(store).variant == "serial"


@pytest.mark.parametrize(
    ("failure", "barred"),
    [
        ({"status": "wrong"}, True),
        ({"status": "wrong", "driver": "570"}, True),
        ({"status": "timed_out", "driver": "570"}, True),
        ({"status": "compile_error"}, True),
        ({"status": "compile_error", "driver": "570"}, False),
        ({"status": "wrong", "checks": "older"}, False),
        ({"status": "wrong", "source": "older"}, False),
        ({"status": "wrong", "device": H200}, False),
        ({"status": "out_of_resources", "out_of_memory": True}, False),
    ],
)
def test_a_failure_stands_until_it_would_be_judged_differently(store, failure, barred):
    store_winner(store, {"shape": "4096x2048"}, serial(1024))
    store.save_device(H200, "580", "triton 3.6.0")
    store.add(result(PROBLEM, serial(1024), time_us=None, share_of_roof=None, **failure))
    assert (ask(store).match == "heuristic") == barred
    store.add(result(PROBLEM, serial(1024), stage="search"))
    assert (ask(store).match, ask(store).verified) == ("nearest", True)


@pytest.mark.parametrize(("op", "borrowed"), [("sum", True), ("logsumexp", False)])
def test_small_tiles_that_won_a_short_line_serve_no_long_logsumexp(store, op, borrowed):
    """On an H100 this config is beyond the tolerance at that length."""
    config = serial(256) | {"waves": 1}
    store_winner(store, {"shape": 2**20, "op": op}, config, variant="reduce_then_scan")
    assert ask(store, {"shape": 2**22, "op": op}).config == config
    assert (ask(store, {"shape": 53_421_022, "op": op}).config == config) == borrowed


def test_a_kernel_without_code_is_served_unchecked(store, monkeypatch):
    for n, tile in ((1024, 512), (4096, 1024)):
        store_winner(store, {"shape": [4096, n], "dim": 1}, serial(tile))
    monkeypatch.setattr(registry, "find", lambda name: None)
    answer = ask(store, {"shape": "4096x3072", "dim": 1})
    assert (answer.match, answer.checked) == ("nearest", False)
    assert [candidate.config["tile"] for candidate in answer.candidates] == [1024, 512]
    with pytest.raises(LookupError, match="its code is not here"):
        ask(store, {"shape": "4096x3072", "dim": 0})


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"kernel": "sacn"}, "the kernels are .*reduce, .*scan"),
        ({"variant": "fast"}, "its variants are serial, lookback, reduce_then_scan"),
        ({"device": "Z900"}, "the devices are .*h100-80gb-hbm3"),
        ({"device": "100"}, "ambiguous; it could be h100-80gb-hbm3, h100-pcie"),
        ({"device": "H100"}, "ambiguous"),
        ({"device": "cuda:99"}, "no 'cuda:99' on this machine"),
        ({"device": "pcie", "problem": {"shape": "2^36"}}, "needs 512.0 GiB, and h100-pcie has 80.0 GiB"),
    ],
)
def test_bad_questions_list_the_choices(store, question, message):
    store_winner(store, PROBLEM, serial(1024))
    store_winner(store, PROBLEM, serial(1024), device=replace(H100, id="h100-pcie"))
    with pytest.raises(warptune.WarptuneError, match=message):
        ask(store, **question)


def test_a_new_install_answers_for_an_h100():
    (shipment,) = shipped.shipments()
    assert {"scan", "reduce", "window_sum", "galerkin_matvec"} <= {
        winner.kernel for winner in shipment.winners
    }
    outdated = shipped.stale(shipment.winners)
    for winner in shipment.winners:
        if winner.winner == "overall" and winner not in outdated:
            answer = look_up(
                Catalog(None, (shipment,)), Question(winner.kernel, winner.problem, "H100")
            ).answer()
            assert (answer.match, answer.config, answer.measured.origin) == (
                "exact",
                winner.config,
                "shipped",
            )
    if outdated:
        names = sorted({f"{winner.kernel}/{winner.variant}" for winner in outdated})
        warnings.warn(
            f"Shipped results are stale for {names}: python -m benchmarks.ship --stale.", stacklevel=1
        )


def test_a_stored_winner_comes_before_a_shipped_one_and_a_changed_variant_is_stale(store):
    theirs = replace(store_winner(store, PROBLEM, serial(1024)), config=serial(2048), origin="shipped")
    shipment = shipped.Shipment(H100, "abc", {}, [theirs])
    question = Question("scan", PROBLEM, "H100")
    assert look_up(Catalog(store, (shipment,)), question).answer().config == serial(1024)
    edited = replace(theirs, fingerprint=replace(theirs.fingerprint, source="old"))
    assert shipped.stale([theirs, edited]) == [edited]
    assert look_up(Catalog(None, (replace(shipment, winners=[edited]),)), question).answer().match == "stale"


def test_an_imported_winner_comes_after_the_devices_verified_ones(store):
    for shape, tile in (("4096x1024", 256), ("4096x1040", 512)):
        store_winner(store, {"shape": shape}, serial(tile), source="theirs", stage="imported", verified=False)
    store_winner(store, PROBLEM, serial(2048), device=H200)
    assert (ask(store).config, ask(store).match) == (serial(256), "stale")
    store_winner(store, {"shape": "4096x8192"}, serial(1024))
    assert [found.config["tile"] for found in ask(store).candidates] == [1024, 256, 512, 2048]
