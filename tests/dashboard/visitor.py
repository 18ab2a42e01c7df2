"""A browser tab, and what went wrong in it."""

from contextlib import contextmanager

from playwright.sync_api import expect

KEY = "a-key-for-this-test"


class Visitor:
    def __init__(self, browser, url):
        self.url, self.errors, self.requests = url, [], []
        self.page = page = browser.new_page(viewport={"width": 1100, "height": 700}, reduced_motion="reduce")
        page.set_default_timeout(120_000)
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("request", lambda request: self.requests.append(request.url))

    def saw_no_error(self):
        errors, self.errors[:] = self.errors[:], []
        assert errors == []

    @contextmanager
    def refused(self, status):
        """Chromium logs every answer of 400 or above, and nothing else may be logged."""
        yield
        assert self.errors
        assert all(f"status of {status}" in error for error in self.errors), self.errors
        self.errors.clear()

    def open(self, place):
        target = f"{self.url}/#/{place}"
        if self.page.url != target:
            self.page.evaluate("document.querySelector('main > div')?.removeAttribute('aria-busy')")
            self.page.goto(target)
        expect(self.page.locator("main > [aria-busy=false]")).to_be_attached()

    def press(self, name, role="button", within=None):
        within = within or (self.page.locator("dialog") if self.page.locator("dialog").count() else self.page)
        within.get_by_role(role, name=name, exact=True).click()

    def field(self, name):
        return self.page.locator(f'[name="{name}"]')

    def fill(self, values):
        for name, value in values.items():
            self.field(name).fill(str(value))

    def sees(self, text, where="main"):
        expect(self.page.locator(where)).to_contain_text(text)

    def arrives(self, prefix):
        """Waits for the view of one item, and gives its id."""
        self.page.wait_for_url(f"**/#/{prefix}*")
        item = self.page.url.rpartition("/")[2]
        self.sees(item)
        return item

    def plot(self, title):
        plot = self.page.get_by_role("img", name=f"Plot of {title}", exact=True)
        plot.scroll_into_view_if_needed()
        expect(plot.locator(".trace").first).to_be_attached()
        return plot

    def traces(self, title):
        return self.plot(title).evaluate("plot => plot.data")

    def download(self, name, ending, within=None):
        with self.page.expect_download() as started:
            self.press(name, within=within)
        assert started.value.suggested_filename.endswith(ending)
        return started.value.path()

    def call(self, module, function, cases):
        """One of the page's own functions, on each list of arguments."""
        code = (
            "async ([path, name, cases]) => { const all = await import(path); return cases.map(c => all[name](...c)) }"
        )
        return self.page.evaluate(code, [f"./dashboard/{module}.js", function, cases])
