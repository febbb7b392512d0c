// Every page works without this file. It adds "tick all", the timing preview and hands-free long actions.
"use strict";
{
    const texts = document.currentScript.dataset;

    function previewTiming(preview) {
        const form = preview.closest("form");
        const names = ["cron", "every", "time_zone", "cluster", "start_at_0", "start_at_1", "end_at_0", "end_at_1"];
        let asked, timer;

        async function ask(url) {
            const response = await fetch(url, {redirect: "error", signal: AbortSignal.timeout(10000)});
            const {body} = new DOMParser().parseFromString(await response.text(), "text/html");
            // A whole page is one that tells of an outage.
            return response.ok && !body.querySelector("#content") ? body.childNodes : null;
        }

        async function show() {
            const query = new URLSearchParams(names.map((name) => [name, form.elements[name]?.value ?? ""]));
            query.set("id", preview.dataset.id);
            if (form.elements.match_both_days?.checked) {
                query.set("match_both_days", "on");
            }
            const url = `${preview.dataset.url}?${query}`;
            if (url !== asked) {
                asked = url;
                preview.ariaBusy = true;
                const nodes = await ask(url).catch(() => null);
                if (url === asked) {
                    const apology = Object.assign(document.createElement("p"), {textContent: texts.noPreview});
                    preview.replaceChildren(...(nodes ?? [apology]));
                    preview.ariaBusy = false;
                    asked = nodes && asked;
                }
            }
        }

        form.elements.time_zone?.closest(".form-row").after(preview);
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

    document.querySelectorAll("a[data-search-on]").forEach(searchOn);
    document.querySelectorAll("#jm-preview").forEach(previewTiming);
    document.querySelector("form[data-go-on]")?.requestSubmit();
}
