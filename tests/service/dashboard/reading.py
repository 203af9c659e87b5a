"""Reads a page without a browser."""

import json

from bs4 import BeautifulSoup


class Page:
    def __init__(self, reply, status=200):
        assert (reply.status_code, reply.headers["content-type"]) == (status, "text/html; charset=utf-8"), (
            reply.text
        )
        self.url, self.soup = reply.url, BeautifulSoup(reply.text, "html.parser")

    def text(self, selector="main"):
        return " ".join(" ".join(found.get_text() for found in self.soup.select(selector)).split())

    def rows(self, table):
        rows = self.soup.select(f"#{table} tbody tr")
        return [" ".join(" ".join(cell.get_text() for cell in row(["th", "td"])).split()) for row in rows]

    def value(self, name):
        return self.soup.find(attrs={"name": name})["value"]

    def chart(self, name):
        return json.loads(self.soup.find(id=name)["data-chart"])

    def links(self):
        return [
            self.url.join(anchor["href"]).copy_with(fragment=None) for anchor in self.soup.select("a[href]")
        ]

    def link(self, text):
        return next(self.url.join(a["href"]) for a in self.soup.select("main a") if text in a.get_text())
