"""How the paper track assigns functions to roles."""

from codeprivacy import Snippet
from codeprivacy.tasks.membership.datasets.pools import MembershipPools
from codeprivacy.tasks.membership.paper_config import MembershipPaperConfig
from codeprivacy.tasks.membership.tracks import MembershipPaperProtocol
from hypothesis import given
from hypothesis import strategies as st

PAPER_SIZES = MembershipPaperConfig.read().sizes
KNOWN_SHARES = {"whitebox": 0.7, "graybox": 0.05, "blackbox": 0}


def build_pools(member_count, non_member_count, source_member_count=None):
    members = [Snippet(f"0 {index}", "") for index in range(member_count)]
    non_members = [Snippet(f"1 {index}", "") for index in range(non_member_count)]
    return MembershipPools(members, non_members, {"members": source_member_count or member_count})


def build_protocol(pools, access="whitebox", split="test", limit=None):
    return MembershipPaperProtocol(access, KNOWN_SHARES[access], split, limit, pools, PAPER_SIZES)


@st.composite
def protocols_by_access(draw):
    pools = build_pools(draw(st.integers(900, 1500)), draw(st.integers(200, 1500)))
    split = draw(st.sampled_from(["dev", "test"]))
    limit = draw(st.none() | st.integers(2, 900))
    return {access: build_protocol(pools, access, split, limit) for access in KNOWN_SHARES}


def test_sufficient_data_gives_the_paper_sizes():
    protocol = build_protocol(build_pools(40_500, 40_500, source_member_count=412_000))
    known, validation = protocol.get_attacker_ids(blind=False)
    assert [len(ids) for ids in protocol.evaluation_ids] == [10_000, 10_000]
    assert [len(ids) for ids in known] == [30_000, 30_000]
    assert [len(ids) for ids in validation] == [500, 500]


def test_sizes_scale_down_to_the_smaller_class():
    protocol = build_protocol(build_pools(40_500, 4_050))
    assert protocol.sizes == {"test": 1000, "validation": 50, "train": 3000}


@given(protocols_by_access())
def test_access_levels_share_one_evaluation_set_that_has_no_other_role(protocols):
    assert len({tuple(protocol.evaluation_ids.combined) for protocol in protocols.values()}) == 1
    for protocol in protocols.values():
        known, validation = protocol.get_attacker_ids(blind=True)
        assigned_ids = protocol.evaluation_ids.combined + known.combined + validation.combined
        assert len(set(assigned_ids)) == len(assigned_ids)
        assert len(known.members) == len(known.non_members) > 0
        unseen_ids = {*protocol.evaluation_ids.combined, *validation.non_members, *protocol.population_ids}
        calibration_ids = {snippet.id for snippet in protocol.calibration_snippets}
        assert calibration_ids
        assert not unseen_ids & calibration_ids


@given(protocols_by_access())
def test_attacker_has_no_more_members_than_its_known_share(protocols):
    known, validation = protocols["graybox"].get_attacker_ids(blind=False)
    member_count = len(protocols["graybox"].pools.members)
    assert len(known.members + validation.members) <= round(0.05 * member_count)
    assert protocols["blackbox"].get_attacker_ids(blind=False).known == ([], [])
