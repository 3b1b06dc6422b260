"""A workbench in the page, worked with the mouse and the keyboard."""

import os
import re
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect


class Bench:
    def __init__(self, cell):
        self.root = cell.locator(".pw-root")
        self.page = cell.page
        self.verdict = self.root.locator(".pw-verdict")
        self.facts = self.root.locator(".pw-evidence .pw-fact")
        expect(self.verdict).to_be_visible()
        self.root.scroll_into_view_if_needed()

    @contextmanager
    def editing(self):
        """Leaves its block once the page shows the next epoch."""
        epoch = self.root.get_attribute("data-epoch")
        yield
        expect(self.root).not_to_have_attribute("data-epoch", epoch)

    def says(self, title):
        expect(self.verdict.locator(".pw-title")).to_have_text(re.compile(f"^({title})$"))

    def converged(self):
        expect(self.verdict).to_contain_text(re.compile("^Converged"))
        expect(self.root).to_have_attribute("data-running", "false")
        assert self.verdict.get_attribute("data-level") == "good", self.verdict.inner_text()

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def press(self, name):
        """Press a button that starts an epoch."""
        with self.editing():
            self.button(name).click()

    def tab(self, name):
        self.root.get_by_role("tab", name=name).click()

    def method(self, name):
        with self.editing():
            self.root.get_by_role("combobox", name="Method").select_option(name)

    def card(self, name):
        return self.root.locator(f'[data-name="{name}"]:visible')

    def bar(self, name, value):
        return self.card(name).locator(f'.pw-bar[data-value="{value}"]')

    def click(self, name, value, **options):
        with self.editing():
            self.bar(name, value).click(**options)

    def chance(self, name, value):
        text = self.bar(name, value).locator(".pw-bar-value").inner_text()
        return float(text.strip("<>%")) / 100

    def exact(self, name, value):
        """Where the exact mark stands on a bar."""
        mark = self.bar(name, value).locator(".pw-exact:not([hidden])")
        return mark.evaluate("mark => parseFloat(mark.style.left)") / 100

    def mean(self, name):
        text = self.card(name).locator("header .pw-note").inner_text()
        return float(text.split()[1].replace("−", "-"))

    def drag(self, element, start, end):
        """Drag across an element, between two shares of its width."""
        element.scroll_into_view_if_needed()
        box = element.bounding_box()
        y = box["y"] + box["height"] / 2
        with self.editing():
            self.page.mouse.move(box["x"] + start * box["width"], y)
            self.page.mouse.down()
            self.page.mouse.move(box["x"] + end * box["width"], y, steps=8)
            self.page.mouse.up()

    def slider(self, name):
        return self.root.get_by_role("slider", name=name)

    def type(self, text, kind="condition"):
        self.root.get_by_label("Kind of evidence").select_option(kind)
        self.root.get_by_label("Expression").press_sequentially(text)
        self.page.keyboard.press("Enter")

    def is_inked(self, selector):
        """Wait until something is drawn on a canvas."""
        canvas = self.root.locator(f"{selector}:visible").first.element_handle()
        inked = "c => c.getContext('2d').getImageData(0, 0, c.width, c.height).data.some(Boolean)"
        return bool(self.page.wait_for_function(inked, arg=canvas))

    def picture(self, name):
        picture(self.root, name)


def picture(thing, name):
    """Keep a screenshot, if PPL_SCREENSHOTS names a folder for them."""
    if folder := os.environ.get("PPL_SCREENSHOTS"):
        thing.screenshot(path=Path(folder, f"{name}.png"))
