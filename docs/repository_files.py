"""A MkDocs hook that brings into the site the files outside docs/ that the manual links to.

Pages link to such a file by its relative path, which works on a git host. Here each gets a page
under `repository/`, and the link is pointed at that page. MkDocs then checks it like any other.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
MEDIA = (".jpg", ".mp4", ".png", ".svg")  # these are copied as they are
LANGUAGES = {".h": "c", ".cfg": "text", ".service": "systemd"}  # otherwise the suffix names it
RELATIVE_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = [(f"docs/{page.src_uri}", page) for page in files.documentation_pages()]

    def relink(source: str, page: File) -> str:
        def to_site(link: re.Match[str]) -> str:
            target = posixpath.normpath(posixpath.join(posixpath.dirname(source), link[0]))
            uri = site_uri(target)
            if uri not in files.src_uris and (ROOT / target).exists():
                added = File.generated(config, uri, content=site_content(ROOT / target))
                files.append(added)
                pages.append((target, added))
            return posixpath.relpath(uri, posixpath.dirname(page.src_uri) or ".")

        return RELATIVE_LINK.sub(to_site, page.content_string)

    for source, page in pages:  # the list grows as links are followed
        if source.endswith(".md"):
            page.content_string = relink(source, page)
    return files


def site_uri(path: str) -> str:
    """Returns where the site keeps a path of the repository."""
    if path.startswith("docs/") and not path.endswith(".py"):
        return path.removeprefix("docs/")
    uri = f"repository/{path.lstrip('.')}"  # MkDocs leaves out names such as `.ci`
    return uri if path.endswith((".md", *MEDIA)) else f"{uri}.md"


def site_content(path: Path) -> str | bytes:
    """Returns what the site shows for a file, or for a folder and the text files in it."""
    if path.suffix in (".md", *MEDIA):
        return path.read_bytes()
    title = f"# {path.relative_to(ROOT)}\n\n"
    if path.is_file():
        return title + code_block(path)
    texts = [file for file in sorted(path.iterdir()) if file.is_file() and file.suffix not in MEDIA]
    return title + "".join(f"## {file.name}\n\n{code_block(file)}" for file in texts)


def code_block(file: Path) -> str:
    return f"````{LANGUAGES.get(file.suffix, file.suffix[1:])}\n{file.read_text()}````\n\n"
