# ruff: noqa: F811
from tests.support.console import ServedConsole
from tests.support.project import project  # noqa: F401
from tests.support.service import eventually


def test_a_scheduled_routine_made_in_the_form_comes_into_force(project):
    project.write("ferrybus.yaml", "# ours\n")
    served = ServedConsole(project)
    with served.page() as page:
        page.goto("/configuration/routines/new")
        page.fill("#name", "ticker")
        page.click("text=Add a rule")
        page.fill("[id='schedule/0/every']", "soon")
        page.select_option("[id='tasks/task1/type']", "shell")
        page.fill("[id='tasks/task1/command']", "touch ticked")
        page.click("text=Check and review")
        assert "a number and a unit" in page.inner_text("[data-path='schedule/0/every'] .wrong")
        page.fill("[id='schedule/0/every']", "1s")
        page.wait_for_selector("#due time")
        page.click("text=Check and review")
        assert "+  ticker:" in page.inner_text("#review .diff")
        page.click("#confirm")
        page.wait_for_url("**/configuration/routines")
        eventually((project / "ticked").exists)
        page.goto("/configuration/versions")
        latest = page.inner_text("tbody tr")
        assert all(each in latest for each in ("in force", "admin", "created the routine 'ticker'"))
    served.stop()
    assert (project / "ferrybus.yaml").read_text().startswith("# ours\nroutines:\n  ticker:\n")
