"""What the site has beyond the Markdown in docs/: the navigation, the reference, and copies of linked files."""

import os
import re
from pathlib import Path

import reference
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
README_PAGE = "readme.md"
REFERENCE_INDEX = "reference/index.md"
_CODE_OR_LINK = re.compile(r"```.*?```|`[^`\n]*`|\]\((?!https?:|#)(?P<path>[^)#]+)(?P<anchor>#[^)]*)?\)", re.DOTALL)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    written = [file.src_uri for file in files.documentation_pages()]
    generated = reference.pages()
    config.nav = _navigation(written, list(generated))

    generated[README_PAGE] = (ROOT / "README.md").read_text()
    for page in [ROOT / "README.md", *(DOCS / name for name in written)]:
        for target in _targets(page):
            if _place_in_site(target).startswith("source/") and target.exists():
                generated[_place_in_site(target)] = _listing(target)
    for name, text in generated.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    name = page.file.src_uri
    if name.startswith("source/"):
        return markdown
    origin = ROOT if name == README_PAGE else (DOCS / name).parent

    def redirect(match: re.Match[str]) -> str:
        if match["path"] is None:
            return match[0]
        place = _place_in_site(Path(os.path.normpath(origin / match["path"])))
        return f"]({os.path.relpath(place, os.path.dirname(name) or '.')}{match['anchor'] or ''})"

    markdown = _CODE_OR_LINK.sub(redirect, markdown)
    return f"{markdown}\n{reference.contents()}" if name == REFERENCE_INDEX else markdown


def _navigation(written: list[str], generated: list[str]) -> list[dict[str, object]]:
    """The sections of index.md, each with the pages that it is the first to link to. Other pages come under More."""
    placed = {"index.md", REFERENCE_INDEX}
    sections: list[dict[str, object]] = [{"Start here": "index.md"}, {"Overview": README_PAGE}]
    for section in (DOCS / "index.md").read_text().split("\n## ")[1:]:
        linked = dict.fromkeys(re.findall(r"\]\(([^)#]+)\)", section))
        pages = [name for name in linked if name in written and name not in placed]
        placed.update(pages)
        if pages:
            sections.append({section.partition("\n")[0]: pages})
    if others := sorted(set(written) - placed):
        sections.append({"More": others})
    return [*sections, {"Reference": [REFERENCE_INDEX, *generated]}]


def _targets(page: Path) -> list[Path]:
    links = [match["path"] for match in _CODE_OR_LINK.finditer(page.read_text()) if match["path"]]
    return [Path(os.path.normpath(page.parent / link)) for link in links]


def _place_in_site(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return README_PAGE if path == ROOT / "README.md" else f"source/{path.relative_to(ROOT).as_posix()}.md"


def _listing(path: Path) -> str:
    """A page that shows a file of the checkout, or the names in a folder."""
    text = "\n".join(sorted(os.listdir(path))) if path.is_dir() else path.read_text()
    return f"# `{path.relative_to(ROOT).as_posix()}`\n\n````{path.suffix.removeprefix('.')}\n{text}\n````\n"
