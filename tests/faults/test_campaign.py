import pytest

from harness.campaign.rounds import Campaign


@pytest.mark.timeout(0)
def test_nothing_is_lost_or_left_over(world, pytestconfig):
    campaign = Campaign(world, pytestconfig.getoption("seed"))
    campaign.populate()
    while campaign.faults < pytestconfig.getoption("faults"):
        campaign.round()
    for name in list(world.loads):
        campaign.operation("delete", name).run()
    campaign.check()
    print(*(f"{count:6} {what}" for what, count in sorted(world.counts.items())), sep="\n")
    assert world.counts["acknowledged writes"]
