"""Checks that the stable crates and the C header still have everything that was released.

    ci/api.py DOCS            compares the pages that `cargo doc` wrote in DOCS with tests/api.txt
    ci/api.py DOCS --release  adds today's interface to that list

It reads rustdoc's pages because they show re-exported items in full, and most of `sparsefold` is those.
"""

from __future__ import annotations

import argparse
import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path

CRATES = ("sparsefold", "sparsefold_net", "sparsefold_conformance")
RELEASED = Path("tests/api.txt")
HEADER = Path("crates/c/include/sparsefold.h")
# The others come and go with the compiler.
AUTO_TRAITS = re.compile(r"impl(<.*>)? (Send|Sync) for ")
# The compiler's own markers, and the methods of the crate `half`, are not sparsefold's to keep.
FOREIGN = re.compile(r"StructuralPartialEq|^sparsefold::b?f16: (?!.*pub struct)")


def plain(markup: str) -> str:
    """The text of a declaration on one line, whichever way rustdoc wrapped or folded it."""
    markup = re.sub(r"<summary.*?</summary>|<a [^>]*class=\"tooltip\".*?</a>", "", markup, flags=re.DOTALL)
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup.replace("<div", " <div"))).split())
    # A constant such as a format's version may take another value.
    text = re.sub(r"^(pub const \w+: .*) = .*", r"\1", text)
    return re.sub(r",( ?[)}]|$)", r"\1", text).replace("( ", "(").replace(" )", ")")


def declarations(page: str) -> Iterator[str]:
    """What a program may rely on in the page of one item."""
    own, _, automatic = page.split('id="blanket-implementations"')[0].partition(
        'id="synthetic-implementations"'
    )
    inherent, _, traits = own.partition('id="trait-implementations"')
    whole = plain(re.search(r'<pre class="rust item-decl">(.*?)</pre>', own, re.DOTALL)[1])  # type: ignore[index]
    # Programs can list every part of a closed type, and implement a trait, so nothing may be added to those.
    is_open = "#[non_exhaustive]" in whole.split("{")[0] or "private fields" in whole
    yield re.split(r" \{|\(/\*", whole)[0] if is_open else whole

    def headers(part: str, tag: str) -> list[str]:
        return [
            plain(found)
            for found in re.findall(rf'<{tag} class="code-header">(.*?)</{tag}>', part, re.DOTALL)
        ]

    yield from headers(inherent, "h[34]") + headers(traits, "h3")
    yield from filter(AUTO_TRAITS.match, headers(automatic, "h3"))
    yield from map(
        plain, re.findall(r'<span id="(?:structfield|variant)\.[^>]*>.*?<code>(.*?)</code>', inherent)
    )


def rust(docs: Path) -> Iterator[str]:
    for crate in CRATES:
        index = (docs / crate / "index.html").read_text()
        for name in re.findall(r"<code>(pub use .*?)</code>", index):
            yield f"{crate}: {plain(name)}"
        for page in (docs / crate).rglob("*.*.html"):
            text = page.read_text()
            if "item-decl" in text:
                path = "::".join([*page.parent.relative_to(docs).parts, page.name.split(".")[1]])
                yield from (f"{path}: {declaration}" for declaration in declarations(text))


def c() -> Iterator[str]:
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", HEADER.read_text(), flags=re.DOTALL)
    constants = re.findall(r"^#define \w+ \S.*|\b[A-Z_0-9]+ = -?\d+", text, re.MULTILINE)
    text = re.sub(r'^#.*|extern "C" \{', "", text, flags=re.MULTILINE)
    statements = re.findall(r"[^;{}]+(?:\{[^}]*\}[^;]*)?;", re.sub(r"(enum[^{;]*)\{[^}]*\}", r"\1", text))
    return (f"C: {plain(declaration)}" for declaration in constants + statements)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("docs", type=Path)
    parser.add_argument("--release", action="store_true")
    options = parser.parse_args()
    today = {line for line in (*rust(options.docs), *c()) if not FOREIGN.search(line)}
    released = set(RELEASED.read_text().splitlines())
    if lost := sorted(released - today):
        sys.exit("These were released, and are gone or changed:\n" + "\n".join(lost))
    if options.release:
        RELEASED.write_text("".join(f"{line}\n" for line in sorted(today)))
    print(f"all {len(released)} released declarations are there, among {len(today)}")


if __name__ == "__main__":
    main()
