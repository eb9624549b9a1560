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
LANGUAGES = {".h": "c", ".cfg": "text", ".service": "systemd"}  # otherwise the suffix names it
RELATIVE_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = [(f"docs/{page.src_uri}", page) for page in files.documentation_pages()]

    def relink(source: str, page: File) -> str:
        def to_site(link: re.Match[str]) -> str:
            target = posixpath.normpath(posixpath.join(posixpath.dirname(source), link[0]))
            uri = site_uri(target)
            if uri not in files.src_uris and (ROOT / target).exists():
                added = File.generated(config, uri, content=as_markdown(target))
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
    # MkDocs leaves out names that begin with a dot, such as `.ci`.
    return f"repository/{path.lstrip('.').removesuffix('.md')}.md"


def as_markdown(path: str) -> str:
    """Returns the page for a file or folder of the repository."""
    file = ROOT / path
    if file.is_dir():
        names = sorted(child.name for child in file.iterdir() if child.name != "__pycache__")
        return f"# {path}/\n\n" + "".join(f"- `{name}`\n" for name in names)
    if file.suffix == ".md":
        return file.read_text()
    language = LANGUAGES.get(file.suffix, file.suffix[1:])
    return f"# {path}\n\n````{language}\n{file.read_text()}````\n"
