// Keeps #jm-live up to date, for as long as the server marks it with data-live (in seconds).
// Only what differs is changed, so focus, selected text, scrolling, ticks and typing stay as the reader left them.
"use strict";
{
    const texts = document.currentScript.dataset;
    const TOKEN = "[name=csrfmiddlewaretoken]";
    const PATIENCE = 15000;
    // A refresh just after a form is sent could use up the message that answers it.
    const QUIET_AFTER_SENDING = 5000;
    const notice = Object.assign(document.createElement("p"), {className: "jm jm-stale", role: "alert"});
    let freshAt = Date.now(), sentAt = 0, timer;

    // What a node is about. A row is known by its subject, so a tick or the focus never passes to another job.
    function keyOf(node) {
        if (!(node instanceof Element) || node.hasAttribute("id")) {
            return node.getAttribute?.("id") ?? node.nodeName;
        }
        const subject = node.matches("tr") ? node.querySelector(`a, [value]:not(progress, ${TOKEN})`) : node;
        return [
            node.nodeName,
            node.classList[0],
            node.matches("section") && (node.ariaLabel ?? node.querySelector("h2")?.firstChild?.textContent),
            subject?.getAttribute("href"),
            subject?.getAttribute("name"),
            subject?.matches(`button, option, [type=checkbox], tr :not(progress, ${TOKEN})`) && subject.value,
        ].join();
    }

    function patchChildren(parent, fresh) {
        const unused = Map.groupBy(parent.childNodes, keyOf);
        const pairs = [...fresh.childNodes].map((node) => [unused.get(keyOf(node))?.shift(), node]);
        [...unused.values()].flat().forEach((node) => node.remove());
        let place = parent.firstChild;
        for (const [old, node] of pairs) {
            // Moving an element resets its scrolling, so it is the space between elements that gives way.
            while (old instanceof Element && place instanceof Text) {
                place = place.nextSibling;
            }
            if (old === place) {
                place = place.nextSibling;
            } else {
                parent.insertBefore(old ?? node, place);
            }
            if (old) {
                patch(old, node);
            }
        }
    }

    // The token makes a second click on a button a repeat, and so it stays once a form is sent.
    function patch(node, fresh) {
        if (!(node instanceof Element)) {
            if (node.data !== fresh.data) {
                node.data = fresh.data;
            }
        } else if (!node.matches("[data-keep]") && !(sentAt && node.matches(TOKEN))) {
            for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
                const value = fresh.getAttribute(name);
                if (name !== "open" && value !== node.getAttribute(name)) {
                    value === null ? node.removeAttribute(name) : node.setAttribute(name, value);
                }
            }
            patchChildren(node, fresh);
        }
    }

    // Returns what went wrong, if anything did.
    async function refresh(region) {
        const response = await fetch(location.href, {signal: AbortSignal.timeout(PATIENCE)});
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        const fresh = page.getElementById(region.id);
        if (response.redirected || !fresh) {
            return response.redirected || response.status === 403 || response.status === 404 ? texts.gone : texts.stale;
        }
        const focused = document.activeElement;
        patch(region, fresh);
        if (focused !== document.activeElement) {
            focused.focus({preventScroll: true});
        }
        freshAt = Date.now();
    }

    // Old figures must not pass for new ones.
    function tell(trouble) {
        const atTheSite = new Date(freshAt + texts.utcOffset * 1000).toISOString().slice(0, 19).replace("T", " ");
        const text = trouble?.replace("{time}", `${atTheSite} ${texts.zone}`);
        if (!text) {
            notice.remove();
        } else if (!notice.isConnected || notice.textContent !== text) {
            notice.textContent = text;
            document.body.append(notice);
        }
    }

    function keepFresh(delay) {
        const region = document.getElementById("jm-live");
        if (region?.dataset.live) {
            timer = setTimeout(async () => {
                timer = null;
                try {
                    if (!document.hidden && Date.now() - sentAt > QUIET_AFTER_SENDING) {
                        tell(await refresh(region).catch(() => texts.stale));
                    }
                } finally {
                    keepFresh();
                }
            }, delay ?? region.dataset.live * 1000);
        }
    }

    document.addEventListener("submit", () => (sentAt = Date.now()));
    document.addEventListener("visibilitychange", () => {
        if (timer && !document.hidden) {
            clearTimeout(timer);
            keepFresh(0);
        }
    });
    keepFresh();
}
