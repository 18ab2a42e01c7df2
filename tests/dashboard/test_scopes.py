"""The page with a key that may only read."""

from pgengine_server.store import keys
from tests.dashboard.visitor import Visitor
from tests.server.calls import submit
from tests.server.harness import deployment
from tests.server.in_process import bearer, serving


def test_a_reader_sees_a_job_and_is_told_what_a_change_needs(browser, tmp_path):
    with deployment("embedded", tmp_path) as site:
        reader, trainer = (keys.create(site.db, scope, [scope])[1] for scope in ("read", "train"))
        with serving(site, bearer(trainer)) as http:
            job_id, user = submit(http), Visitor(browser, str(http.base_url).rstrip("/"))
            user.page.goto(user.url)
            user.fill({"key": reader})
            user.press("Sign in")
            user.sees("CartPole-v1")
            user.open(f"jobs/{job_id}")
            user.saw_no_error()
            with user.refused(403):
                user.press("Cancel")
                user.sees("needs a key with the scope train; this key has read", "body")
            user.page.context.close()
