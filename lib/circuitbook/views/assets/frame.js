// Ties a view to the page around it, if there is one: the theme, the height and the fallback note.

const darkPreference = matchMedia("(prefers-color-scheme: dark)");
const hostPage = window.frameElement?.ownerDocument;

function hostTheme() {
  const root = hostPage?.documentElement;
  const body = hostPage?.body?.dataset ?? {};
  const named = root?.dataset.theme ?? root?.getAttribute("theme"); // the book, or Colab
  if (named === "dark" || named === "light") return named;
  if (body.jpThemeLight) return body.jpThemeLight === "true" ? "light" : "dark";
  if (body.vscodeThemeKind) return body.vscodeThemeKind.endsWith("light") ? "light" : "dark";
  return darkPreference.matches ? "dark" : "light";
}

function followTheme() {
  const apply = () => (document.documentElement.dataset.theme = hostTheme());
  apply();
  darkPreference.addEventListener("change", apply);
  if (!hostPage) return;
  const observer = new MutationObserver(apply);
  observer.observe(hostPage.documentElement, { attributes: true });
  observer.observe(hostPage.body, { attributes: true });
}

function fitFrame() {
  const { height } = document.body.getBoundingClientRect();
  if (window.frameElement) window.frameElement.style.height = `${Math.ceil(height)}px`;
}

/** Put the view in place of the note that asks the reader to run the cell. */
function reveal() {
  const frame = window.frameElement;
  if (!frame) return;
  fitFrame();
  new ResizeObserver(fitFrame).observe(document.body);
  if (frame.previousElementSibling) frame.previousElementSibling.style.display = "none";
}

/** The caption that the page gives this view, if any. */
function pageCaption() {
  return window.frameElement?.closest("figure")?.querySelector("figcaption")?.textContent.trim();
}

document.documentElement.classList.toggle("embedded", Boolean(hostPage));
followTheme();
