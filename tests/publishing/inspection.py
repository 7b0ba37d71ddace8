"""Visit every page of a built site in a browser, at a phone's width and offline, and list its defects."""

import re
import time
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

PHONE = {"width": 375, "height": 800}
LARGEST_PAGE = 3_000_000  # bytes of HTML, which holds the figures and views

# Folded cells are opened, so that what they hold is checked too.
PREPARE = """async () => {
  document.querySelectorAll("details").forEach((each) => (each.open = true));
  document.querySelectorAll("img").forEach((each) => (each.loading = "eager"));
  await window.MathJax?.startup?.promise;
}"""

LINKS = """() => ({
  links: [...document.querySelectorAll("a[href]")].map((a) => a.href).filter((to) => /^file:/.test(to)),
  anchors: [...document.querySelectorAll("[id], a[name]")].map((each) => each.id || each.name),
})"""

DEFECTS = r"""() => {
  const article = document.querySelector("article") ?? document.body;
  const all = (selector) => [...article.querySelectorAll(selector)];
  const blank = (image) => {
    if (!image.naturalWidth || !image.width) return true;
    if (!image.src.startsWith("data:")) return false; // a file's pixels cannot be read
    const pen = new OffscreenCanvas(64, 64).getContext("2d");
    pen.drawImage(image, 0, 0, 64, 64);
    return new Set(new Uint32Array(pen.getImageData(0, 0, 64, 64).data.buffer)).size === 1;
  };
  const drawn = (frame) => {
    const marks = [...(frame.contentDocument?.querySelectorAll("canvas, .plot path, div.plot *") ?? [])];
    return frame.clientHeight > 50 && marks.some((mark) => mark.getBoundingClientRect().height > 0);
  };
  const rawMaths = [];
  const texts = document.createTreeWalker(article, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const { data, parentElement } = texts.currentNode;
    const literal = parentElement.closest("pre, code, script, style, .cb-table, .math");
    if (!literal && /\$\$|\$\S[^$]*[\\_^][^$]*\$|\\[a-z]{2,}\{/.test(data)) rawMaths.push(data);
  }
  const around = [];
  for (let each = article; each; each = each.parentElement) around.push(each);
  const found = {
    "empty figure": [
      ...all("img").filter(blank).map((image) => image.alt),
      ...all("figure").filter((f) => !f.querySelector("img, svg, table, iframe")).map((f) => f.innerText),
    ],
    "empty view": all("iframe").filter((frame) => !drawn(frame)).map((frame) => frame.title),
    "equation not rendered": [
      ...all(".math").filter((each) => !each.querySelector("mjx-container")).map((each) => each.innerText),
      ...all("[data-mjx-error], [data-mml-node=mtext][fill=red]").map((each) => each.textContent),
      ...rawMaths,
    ],
    "scrolls sideways": around
      .filter((each) => each.scrollWidth > each.clientWidth + 1)
      .slice(0, 1)
      .map((each) => `${each.scrollWidth} px in ${each.clientWidth}`),
  };
  return Object.entries(found).flatMap(([kind, details]) => details.map((text) => [kind, text.slice(0, 80)]));
}"""


def pages(site: Path) -> list[Path]:
    """Without the theme's templates, and the index that only redirects. Two pages of source stand for all."""
    found = (page for page in sorted(site.rglob("*.html")) if page.relative_to(site).parts[0] != "_static")
    found = (page for page in found if "_modules" not in page.parts or page.stem in ("index", "peap"))
    return [page for page in found if not page.read_bytes().startswith(b'<meta http-equiv="Refresh"')]


def defects(browser, site: Path, patience: float = 20) -> list[tuple[str, str, str]]:
    """Each as its page, its kind and a detail. A page has `patience` seconds to finish drawing."""
    site, found, links, anchors = site.resolve(), [], {}, {}
    context = browser.new_context(viewport=PHONE, offline=True)
    context.route(re.compile("^https?:"), lambda route: route.abort())
    tab, seen = context.new_page(), []

    def failed(request):
        seen.append(("missing file" if request.url.startswith("file:") else "another host", request.url))

    tab.on("requestfailed", failed)
    tab.on("pageerror", lambda error: seen.append(("script error", str(error))))
    for page in pages(site):
        tab.goto(page.as_uri(), timeout=120_000)
        tab.evaluate(PREPARE)
        deadline = time.monotonic() + patience
        while (drawing := tab.evaluate(DEFECTS)) and time.monotonic() < deadline:
            if all(kind in ("equation not rendered", "scrolls sideways") for kind, _ in drawing):
                break  # only images and views take their time
            tab.wait_for_timeout(200)
        if page.stat().st_size > LARGEST_PAGE:
            seen.append(("too large", f"{page.stat().st_size:,} bytes"))
        listed = tab.evaluate(LINKS)
        links[page], anchors[page] = dict.fromkeys(listed["links"]), {"", *listed["anchors"]}
        found += [(page, kind, detail) for kind, detail in [*seen, *drawing]]
        seen.clear()
    context.close()
    for page, link in [(source, link) for source, listed in links.items() for link in listed]:
        address = urlsplit(link)
        target = Path(url2pathname(address.path))
        if not (target.is_file() and target.is_relative_to(site)):
            found.append((page, "broken link", link))
        elif address.fragment.startswith("/"):
            continue  # the number of a slide, which its script follows
        elif target in anchors and unquote(address.fragment) not in anchors[target]:
            found.append((page, "broken anchor", link))
    return [(page.relative_to(site).as_posix(), kind, detail) for page, kind, detail in found]
