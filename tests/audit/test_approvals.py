from tests.support.approvals import payment, treasury  # noqa: F401


def test_approvals_are_in_the_report_and_the_receipt(treasury):  # noqa: F811
    treasury.approve(id := treasury.hold())
    treasury.sent()
    files = [each for each in treasury.must("report", "--since", "2020-01-01", "--json").json if "by" in each]
    acts = [(each["outcome"], each["by"], each["values"]["message"]) for each in files if each["by"]]
    assert acts == [("approved", "dana", "M1"), ("approved", "sam", "M1")]
    receipt = treasury.must("receipt", id).out
    assert all(each in receipt for each in ("dana approves it", "sam approves it", "file.delivered"))
