// The theme, copying, and what keeps a reader's place when htmx replaces a part of the page.
"use strict";

(() => {
  const root = document.documentElement;
  const byId = (id) => document.getElementById(id);
  const on = (type, listener) => document.addEventListener(type, listener);
  const say = (text) => (byId("said").textContent = text);

  const THEMES = ["auto", "light", "dark"];

  function remembered(theme) {
    try {
      if (theme) localStorage.setItem("warptune-theme", theme);
      return localStorage.getItem("warptune-theme");
    } catch {
      return theme; // the browser has storage turned off
    }
  }

  function showTheme(theme) {
    root.dataset.theme = THEMES.includes(theme) ? theme : "auto";
    if (byId("theme")) byId("theme").textContent = `Theme: ${root.dataset.theme}`;
  }

  // Now, and not once the page is parsed, so that the wrong theme is never painted.
  showTheme(remembered());

  async function copy(button) {
    const source = byId(button.dataset.copy);
    let copied = true;
    try {
      await navigator.clipboard.writeText(source.textContent);
    } catch {
      // Plain HTTP has no clipboard API.
      getSelection().selectAllChildren(source);
      copied = document.execCommand("copy");
      if (copied) getSelection().removeAllRanges();
    }
    button.textContent = copied ? "Copied" : "Selected";
    say(button.textContent);
    setTimeout(() => (button.textContent = "Copy"), 1500);
  }

  // Behind a proxy, only the browser knows the server's address.
  function addressSnippets() {
    const base = new URL(".", location.href);
    const address = (base.origin + base.pathname.slice(0, -1)).replaceAll("'", "%27");
    for (const snippet of document.querySelectorAll("[data-base]")) {
      snippet.textContent = snippet.textContent.replace(snippet.dataset.base, () => address);
      delete snippet.dataset.base;
    }
  }

  on("DOMContentLoaded", () => {
    showTheme(root.dataset.theme);
    addressSnippets();
  });

  // A refused form's page is the reply to a POST. As a GET, Back and reload do not ask to send it again.
  history.replaceState(history.state, "");

  // The browser fills a form in again only after this event, and reports no change.
  addEventListener("pageshow", () =>
    setTimeout(() => {
      if (byId("new.kernel")?.selectedOptions[0].defaultSelected === false) {
        document.dispatchEvent(new Event("restored"));
      }
    }),
  );

  on("click", ({ target }) => {
    if (target.dataset.copy) copy(target);
    if (target.id === "theme") {
      showTheme(remembered(THEMES[(THEMES.indexOf(root.dataset.theme) + 1) % THEMES.length]));
      document.dispatchEvent(new Event("theme"));
    }
  });

  on("change", ({ target }) => {
    if (target.matches(".filters :is(select, [type=checkbox])")) target.form.requestSubmit();
  });

  // A form that is sent again before its reply has come must not be replaced by that older reply.
  const outdated = new WeakSet();
  document.addEventListener("submit", ({ target }) => outdated.add(target), true);

  let pressed = false;
  on("pointerdown", () => (pressed = true));
  for (const type of ["pointerup", "pointercancel"]) on(type, () => (pressed = false));

  on("htmx:configRequest", ({ detail }) => {
    outdated.delete(detail.elt);
    for (const [name, value] of [...detail.formData]) if (value === "") detail.formData.delete(name);
  });

  on("htmx:beforeRequest", (event) => {
    if (event.detail.elt.id === "live" && document.hidden) event.preventDefault();
  });

  on("htmx:sendError", () => (byId("offline").hidden = false));

  function worthShowing(live, reply) {
    const fresh = new DOMParser().parseFromString(reply, "text/html").getElementById("live");
    const selection = getSelection();
    const selecting = !selection.isCollapsed && live.contains(selection.anchorNode);
    return fresh && fresh.innerHTML !== live.innerHTML && !pressed && !selecting;
  }

  let place = null;

  on("htmx:beforeSwap", ({ detail }) => {
    const { target, xhr } = detail;
    const asker = detail.requestConfig.elt;
    // Such as a proxy's error page, or the page of an error where only a part was to be replaced.
    const unusable = !xhr.responseText.includes(`id="${target.id}"`);
    byId("offline").hidden = !unusable;
    if (unusable || outdated.has(asker) || (asker.id === "live" && !worthShowing(asker, xhr.responseText))) {
      detail.shouldSwap = false;
      return;
    }
    place = {
      id: target.id,
      focused: target.contains(document.activeElement),
      anchor: [document.activeElement.id, document.activeElement.getBoundingClientRect().top],
      scrollY,
      refuge: document.activeElement.closest("[tabindex='-1']")?.id,
      opened: [...target.querySelectorAll("details[open]")].map((details) => details.id),
      scrolled: [...target.querySelectorAll(".scroll")].map((box) => [box.id, box.scrollLeft]),
      said: (target.querySelector("[data-say]") ?? target).dataset.say,
    };
  });

  // A control stays where it was on the screen, though what is above it may have changed its height.
  function scrollBack({ anchor: [id, top], focused, scrollY: before }) {
    const seen = focused && top >= 0 && top < innerHeight && byId(id);
    const shift = seen ? seen.getBoundingClientRect().top - top : before - scrollY;
    if (Math.abs(shift) >= 1) scrollBy(0, shift);
  }

  on("htmx:afterSwap", () => {
    const part = place && byId(place.id);
    if (!part) return;
    for (const id of place.opened) byId(id)?.setAttribute("open", "");
    for (const [id, left] of place.scrolled) byId(id)?.scrollTo({ left });
    // htmx gives the focus back by id. This is for a control that is gone, such as Next on the last page.
    if (place.focused && !part.contains(document.activeElement)) {
      (byId(place.refuge) ?? part).focus({ preventScroll: true });
    }
    queueMicrotask(scrollBack.bind(null, place)); // once the charts have their legends
    const news = (part.querySelector("[data-say]") ?? part).dataset.say;
    if (news && news !== place.said) say(news);
    place = null;
    addressSnippets();
  });
})();
