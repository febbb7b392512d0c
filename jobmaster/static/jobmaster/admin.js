// Every page works without this file. It adds refreshing, "tick all", the timing preview and hands-free long actions.
"use strict";
{
    // Replace #jm-live with its newer self, for as long as the server marks it with data-live (in seconds).
    function keepFresh() {
        const region = document.getElementById("jm-live");
        if (region?.dataset.live) {
            setTimeout(() => refresh(region).finally(keepFresh), region.dataset.live * 1000);
        }
    }

    function isInUse(region) {
        const selection = getSelection();
        const isSelecting = !selection.isCollapsed && region.contains(selection.anchorNode);
        return isSelecting || region.querySelector(":active, :focus-visible");
    }

    async function refresh(region) {
        if (document.hidden || isInUse(region)) {
            return;
        }
        try {
            const response = await fetch(location.href, {signal: AbortSignal.timeout(15000)});
            const page = new DOMParser().parseFromString(await response.text(), "text/html");
            const fresh = page.getElementById("jm-live");
            for (const details of fresh.querySelectorAll("details[id]")) {
                details.open = document.getElementById(details.id)?.open ?? details.open;
            }
            if (!isInUse(region)) {
                region.replaceWith(fresh);
            }
        } catch {
            // Old figures must not pass for new ones.
            region.dataset.stale ??= `Cannot refresh since ${new Date().toLocaleTimeString()}. This is out of date.`;
        }
    }

    function previewTiming(preview) {
        const form = preview.closest("form");
        const names = ["cron", "every", "time_zone", "cluster", "start_at_0", "start_at_1", "end_at_0", "end_at_1"];
        let asked, timer;

        async function show() {
            const query = new URLSearchParams(names.map((name) => [name, form.elements[name]?.value ?? ""]));
            query.set("id", preview.dataset.id);
            if (form.elements.match_both_days?.checked) {
                query.set("match_both_days", "on");
            }
            const url = `${preview.dataset.url}?${query}`;
            if (url !== asked) {
                asked = url;
                const response = await fetch(url);
                const html = response.ok && !response.redirected ? await response.text() : "";
                if (url === asked) {
                    preview.replaceChildren(...new DOMParser().parseFromString(html, "text/html").body.childNodes);
                }
            }
        }

        form.querySelector(".field-time_zone").after(preview);
        for (const event of ["input", "focusin"]) {
            form.addEventListener(event, () => {
                clearTimeout(timer);
                timer = setTimeout(show, 200);
            });
        }
        show();
    }

    // A search that has found nothing yet goes on by itself, until the reader does anything.
    function searchOn(link) {
        const label = link.textContent;
        const stop = (event) => {
            window.stop();
            link.textContent = label;
            if (event.target === link) {
                event.preventDefault();
            }
        };
        link.textContent = link.dataset.searchOn;
        document.addEventListener("click", stop, {once: true});
        document.querySelector(".jm-filters").addEventListener("input", stop, {once: true});
        location.replace(link.href);
    }

    document.addEventListener("change", ({target}) => {
        const form = target.closest(".jm form");
        if (target.matches("[data-tick-all]")) {
            form.querySelectorAll(".jm-tick input").forEach((box) => (box.checked = target.checked));
        }
        // A job that was unticked must not be swept up with all the others.
        if (target.matches(".jm-tick input") && !target.checked) {
            form.querySelectorAll("[data-tick-all]").forEach((box) => (box.checked = false));
        }
    });

    // Django refuses a form of over a thousand fields.
    document.addEventListener("formdata", ({formData}) => {
        for (const name of ["job", "schedule"].filter((name) => formData.getAll(name).length > 1)) {
            formData.set(name, formData.getAll(name).join(" "));
        }
    });

    keepFresh();
    document.querySelectorAll("a[data-search-on]").forEach(searchOn);
    document.querySelectorAll("#jm-preview").forEach(previewTiming);
    document.querySelector("form[data-go-on]")?.requestSubmit();
}
