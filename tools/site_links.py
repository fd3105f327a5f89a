"""A MkDocs hook for links that leave docs/, such as those to the notebooks and the source.

They work for someone who reads the repository. The site doesn't hold those files, so there they become plain text.
"""

import posixpath
import re
from typing import Any

_LINK = re.compile(r"\[(?P<text>[^\]]+)\]\((?P<target>\.\./[^)#]*)[^)]*\)")


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    folder = posixpath.dirname(page.file.src_uri)

    def for_the_site(link: re.Match[str]) -> str:
        leaves_docs = posixpath.normpath(posixpath.join(folder, link["target"])).startswith("..")
        return link["text"] if leaves_docs else link[0]

    return _LINK.sub(for_the_site, markdown)
