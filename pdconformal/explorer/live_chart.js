// vl-convert bundles this with vegaEmbed, so that the page fetches nothing.
export default {
  render({ model, el }) {
    let embedded, spec, patch, datasets;
    let queue = Promise.resolve();

    // Calls set(table, row, field, value) for each cell that the patch changes.
    function eachChange(set) {
      for (const [table, columns] of Object.entries(JSON.parse(patch))) {
        for (const [field, values] of Object.entries(columns)) {
          datasets[table].forEach((row, i) => row[field] !== values[i] && set(table, row, field, values[i]));
        }
      }
    }

    async function build() {
      const json = JSON.parse(spec);
      datasets = json.datasets;
      eachChange((_, row, field, value) => (row[field] = value));
      const stage = document.createElement("div");
      const next = await vegaEmbed(stage, json, { renderer: "svg", actions: false });
      embedded?.finalize();
      embedded = next;
      el.replaceChildren(stage);
      // From here on, these are the rows that Vega holds.
      datasets = Object.fromEntries(Object.keys(datasets).map((name) => [name, next.view.data(name)]));
    }

    async function move() {
      const { view } = embedded;
      const changes = {};
      eachChange((table, row, field, value) => (changes[table] ??= view.changeset()).modify(row, field, value));
      for (const table in changes) view.change(table, changes[table]);
      await view.runAsync();
    }

    async function update() {
      // Reading the model only now skips any states that passed while the last one was drawn.
      const next = model.get("ahead")[Math.round(model.get("alpha") * 1e9)] ?? model.get("patch");
      const rebuilt = spec !== model.get("spec");
      if (!rebuilt && next === patch) return;
      [spec, patch] = [model.get("spec"), next];
      await (rebuilt ? build() : move());
      el.dataset.drawn = Number(el.dataset.drawn ?? 0) + 1;
      if (!model.get("watched")) {
        model.set("watched", true);
        model.save_changes();
      }
    }

    const schedule = () => (queue = queue.then(update).catch(console.error));
    for (const name of ["spec", "patch", "ahead", "alpha"]) model.on(`change:${name}`, schedule);
    schedule();
    return () => embedded?.finalize();
  },
};
