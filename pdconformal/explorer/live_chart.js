// vl-convert bundles this with vegaEmbed, so that the page fetches nothing.
export default {
  render({ model, el }) {
    let embedded, spec, datasets;
    let queue = Promise.resolve();
    el.classList.add("pdconformal-chart");

    async function build() {
      const json = { ...JSON.parse(spec), datasets: JSON.parse(datasets) };
      const stage = document.createElement("div");
      const next = await vegaEmbed(stage, json, { renderer: "svg", actions: false });
      embedded?.finalize();
      embedded = next;
      el.replaceChildren(stage);
    }

    async function move() {
      for (const [name, rows] of Object.entries(JSON.parse(datasets))) embedded.view.data(name, rows);
      await embedded.view.runAsync();
    }

    async function update() {
      // Reading the model only now skips any states that passed while the last one was drawn.
      const rebuilt = spec !== model.get("spec");
      if (!rebuilt && datasets === model.get("datasets")) return;
      [spec, datasets] = [model.get("spec"), model.get("datasets")];
      await (rebuilt ? build() : move());
      el.dataset.drawn = Number(el.dataset.drawn ?? 0) + 1;
    }

    const schedule = () => (queue = queue.then(update).catch(console.error));
    for (const name of ["spec", "datasets"]) model.on(`change:${name}`, schedule);
    schedule();
    return () => embedded?.finalize();
  },
};
