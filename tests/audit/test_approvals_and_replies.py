import json

from tests.support.approvals import treasury  # noqa: F401
from tests.support.replies import bank  # noqa: F401


def test_approvals_are_in_the_report_and_the_receipt(treasury):  # noqa: F811
    treasury.approve(id := treasury.hold())
    treasury.sent()
    files = [each for each in treasury.must("report", "--since", "2020-01-01", "--json").json if "by" in each]
    acts = [(each["outcome"], each["by"], each["values"]["message"]) for each in files if each["by"]]
    assert acts == [("approved", "dana", "M1"), ("approved", "sam", "M1")]
    receipt = treasury.must("receipt", id).out
    assert all(each in receipt for each in ("dana approves it", "sam approves it", "file.delivered"))


def test_replies_are_in_the_sent_files_receipt(bank):  # noqa: F811
    bank.send("A")
    bank.wait(hours=3)
    bank("run", "status")
    bank.answer("id=A code=RJCT reason=AM04")
    bank.answer("id=B code=ACCP")
    records = json.loads(bank("receipt", bank.id_of("p1.txt")).out.partition("-----")[0])["records"]
    assert [each["outcome"] for each in records] == ["delivered", "overdue", "refused"]
    assert "AM04" in records[-1]["data"]["reason"]
    assert bank("verify").code == 0
