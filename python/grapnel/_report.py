"""Results with a page."""

import html
import json
import os
from pathlib import Path
from typing import Any


class Report(dict[str, Any]):
    """The command line's JSON and its `notes`. A notebook shows it as the page of `--report`."""

    _page: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Report":
        report = cls(json.loads(text))
        report._page = report.pop("page", None)
        return report

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page, which needs no other file."""
        if self._page is None:
            raise ValueError(
                "only cost, diff, capacity, optimize, quantize and a profiled bench make a page"
            )
        Path(path).write_text(self._page, encoding="utf-8")

    def _repr_html_(self) -> str | None:
        if self._page is None:
            return None
        # A frame keeps the page's styles and names apart from the notebook's.
        return (
            f'<iframe sandbox="allow-scripts" srcdoc="{html.escape(self._page)}"'
            ' style="width: 100%; height: 720px; border: 0"></iframe>'
        )
